#include "cli/commands/fleet/screen.h"

#include <event2/event.h>
#include <signal.h>
#include <unistd.h>

#include "cli/shell/output.h"
#include "cli/shell/terminal.h"
#include "common/loop/coro.h"

/* ENTER switches to the alternate screen, hides the cursor and turns off line wrapping. LEAVE undoes that. */
#define ENTER "\x1b[?1049h\x1b[?25l\x1b[?7l"
#define LEAVE "\x1b[?7h\x1b[?25h\x1b[?1049l"
#define HOME "\x1b[H"
#define CLEAR_LINE "\x1b[K"
#define CLEAR_BELOW "\x1b[J"
#define USUAL_ROWS 24
/* The letter q, Ctrl-C and Ctrl-D. */
#define KEYS_THAT_LEAVE "qQ\x03\x04"

void screen_close(void)
{
    ssize_t written G_GNUC_UNUSED = write(STDOUT_FILENO, LEAVE, strlen(LEAVE));
    terminal_restore();
}

static void leave_at_signal(evutil_socket_t number, short what, void *unused)
{
    screen_close();
    signal(number, SIG_DFL);
    raise(number);
}

void screen_open(void)
{
    static struct event *watches[3];
    static const int signals[G_N_ELEMENTS(watches)] = { SIGINT, SIGTERM, SIGHUP };
    for (size_t i = 0; i < G_N_ELEMENTS(watches); i++)
        event_add(watches[i] = evsignal_new(loop_base(), signals[i], leave_at_signal, NULL), NULL);
    terminal_make_raw();
    output_bytes(STDOUT_FILENO, ENTER, strlen(ENTER));
}

guint screen_rows(void)
{
    guint rows = terminal_size().rows;
    return rows ? rows : USUAL_ROWS;
}

void screen_show(const char *text)
{
    guint rows = screen_rows();
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    g_autoptr(GString) frame = g_string_new(HOME);
    for (guint i = 0; i < rows && lines[i]; i++)
        g_string_append_printf(frame, "%s%s" CLEAR_LINE, i ? "\r\n" : "", lines[i]);
    g_string_append(frame, CLEAR_BELOW);
    output_bytes(STDOUT_FILENO, frame->str, frame->len);
}

gboolean screen_wait(gint64 ms)
{
    char keys[64] = "";
    if (!isatty(STDIN_FILENO))
        return coro_sleep(ms);
    return !coro_wait_fd(STDIN_FILENO, EV_READ, deadline_in(ms)) ||
           (read(STDIN_FILENO, keys, sizeof keys - 1) > 0 && !strpbrk(keys, KEYS_THAT_LEAVE));
}
