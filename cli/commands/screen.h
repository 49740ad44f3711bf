/* A view that takes the whole terminal. */
#pragma once
#include <glib.h>

/* From then on, the terminal is given back at a signal too. */
void screen_open(void);
void screen_close(void);
guint screen_rows(void);
/* Shows as much of the lines as fits. They must be printable. */
void screen_show(const char *text);
/* Yields. FALSE once the user wants to leave. */
gboolean screen_wait(gint64 ms);
