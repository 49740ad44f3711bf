/* The process's libevent base, and the way into it from other threads. Coroutines are built on this. */
#pragma once

struct event_base;

typedef void (*LoopFunc)(void *arg);

/* Creates the base on first use. */
struct event_base *loop_base(void);
/* Makes the loop call `func`, outside any coroutine. Any thread may call this once the base exists. */
void loop_post(LoopFunc func, void *arg);
