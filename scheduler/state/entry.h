/* One runner's name in etcd, with the record and the mailbox under it. Every write for a runner goes through
 * here, and lands only if neither has changed since it was read; that is what compares the epoch, the session
 * and the log's next position. Calls that take an error yield. */
#pragma once
#include "common/loop/sync.h"
#include "scheduler/core/lifecycle.h"
#include "scheduler/state/region.h"
#include "scheduler/state/strays.h"

/* Both at one moment. Counted, and never changed. */
typedef struct {
    const Stored__Runner *runner; /* NULL if the name is free. */
    const Stored__Mailbox *mailbox;
    /* What this scheduler has just written, to spare readers a trip to etcd. Either may be NULL. */
    const Stored__EventBatch *last_batch;
    const Stored__Input *front;
    int64_t runner_revision, mailbox_revision;
    Arena *arena;
} View;

void view_release(View *view);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(View, view_release)

/* Counted, and shared by all who use the name. */
typedef struct {
    Region *region;
    const char *tenant, *name;
    /* For the background work that at most one coroutine does at a time. */
    gboolean reconciling, reconcile_again, sealing, departing;
    Cond changed;
    struct EntryCache *cache;
} Entry;

/* Keeps entries informed of what other schedulers write. Yields. */
void entries_follow(Region *region);

/* The names must be valid. */
Entry *entry_open(Region *region, const char *tenant, const char *name);
Entry *entry_acquire(Entry *entry);
void entry_release(Entry *entry);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Entry, entry_release)

/* Until it is cleared, this coroutine finds no runner under the entry's name that the token cannot see, or
 * that has another id. */
typedef struct {
    Entry *entry;
    const Api__Token *token; /* Or NULL. */
    const char *id;          /* Of the one runner that is meant, or empty. */
} Blinker;
void blinker_set(Blinker *blinker, Entry *entry, const Api__Token *token, const char *id);
void blinker_clear(Blinker *blinker);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Blinker, blinker_clear)

/* All three are ERR_NOT_FOUND unless a runner has the name. */
/* Has every write that was acknowledged before the call. */
View *entry_read(Entry *entry, GError **error);
/* May lag behind other schedulers' writes, by the time that a watch takes. */
View *entry_peek(Entry *entry, GError **error);
/* Replaces *view with a newer one of the same runner, waiting for that until the deadline or a broadcast. */
gboolean entry_await(Entry *entry, View **view, int64_t deadline, GError **error);

/* A write in the making. `runner` and `mailbox` are shallow copies: replace what they point to, never edit
 * it. */
typedef struct {
    Region *region;
    const View *before;
    Stored__Runner runner;
    Stored__Mailbox mailbox;
    Txn *txn; /* For further conditions and writes. */
    Arena *arena;
    gboolean after_conflict;
    gboolean remove; /* Frees the name. */
    Stored__EventBatch batch;
    const Stored__Input *front;
    gboolean breaks_seal; /* Without it, a write for a runner that is moving is ERR_ELSEWHERE. */
    WriteObjects *objects;
} Change;

/* May yield, and is called again if another write came first. It must not use the entry. */
typedef gboolean (*ChangeFunc)(Change *change, void *arg, GError **error);
/* Returns the result. A refusal, or a change of nothing, also rests on the newest state. */
View *entry_change(Entry *entry, ChangeFunc func, void *arg, GError **error);
/* `func` completes a runner that has its name and a new id. ERR_ABORTED if the name is taken, or one of its
 * conditions fails. */
View *entry_create(Entry *entry, ChangeFunc func, void *arg, GError **error);
/* Replaces *view with the result, unless that is NULL. */
static inline gboolean view_replace(View **view, View *result)
{
    if (result) {
        view_release(*view);
        *view = result;
    }
    return result != NULL;
}

static inline uint32_t mailbox_pending(const Stored__Mailbox *mailbox)
{
    return mailbox->last_input - mailbox->ended_input - mailbox->n_dropped_inputs;
}
