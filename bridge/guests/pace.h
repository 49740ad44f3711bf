/* An allowance of a thousand actions at once, which grows back at a steady rate. */
#pragma once
#include <glib.h>
#include <stdint.h>

/* A zeroed one is whole. */
typedef struct {
    int64_t whole_at;
} Pace;

/* FALSE if the allowance is used up. */
gboolean pace_take(Pace *pace, int per_second);
/* Yields until it is the caller's turn, or it is cancelled. */
void pace_wait(Pace *pace, int per_second);
