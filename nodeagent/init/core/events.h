/* The event loop. A descriptor is tied to a flag, which is set whenever it may have become ready;
 * its owner then works until nothing more happens. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

void events_open(void);
/* Also makes it non-blocking. Watching it again changes the flag. */
void events_watch(int fd, bool *due);
/* Closes a descriptor, if it is one, and sets it to -1. */
void events_close(int *fd);
/* Waits for an event, or until a time of now_ms(). */
void events_wait(int64_t until_ms);

#define NEVER INT64_MAX
int64_t now_ms(void);

/* With no memory, init exits, and the agent starts the sandbox again. */
void *must_have(void *memory);
