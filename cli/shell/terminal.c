#include "cli/shell/terminal.h"

#include <glib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

static struct termios usual;
static gboolean is_raw;

Api__TerminalSize terminal_size(void)
{
    struct winsize window = { 0 };
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && ioctl(fd, TIOCGWINSZ, &window) < 0;)
        fd++;
    Api__TerminalSize size = API__TERMINAL_SIZE__INIT;
    size.rows = window.ws_row;
    size.columns = window.ws_col;
    return size;
}

protobuf_c_boolean terminal_make_raw(void)
{
    if (!is_raw && tcgetattr(STDIN_FILENO, &usual) == 0) {
        struct termios raw = usual;
        cfmakeraw(&raw);
        is_raw = tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0;
    }
    return is_raw;
}

void terminal_restore(void)
{
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &usual);
    is_raw = FALSE;
}
