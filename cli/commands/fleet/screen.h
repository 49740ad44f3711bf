/* A view that takes the whole terminal. */
#pragma once
#include <glib.h>

/* Takes over the terminal. It is restored by screen_close(), or when a signal ends the process. */
void screen_open(void);
void screen_close(void);
guint screen_rows(void);
/* Shows as many lines of the text as fit. The text must have no control characters but newlines. */
void screen_show(const char *text);
/* Yields for up to `ms`. Returns FALSE if the user has asked to quit. */
gboolean screen_wait(gint64 ms);
