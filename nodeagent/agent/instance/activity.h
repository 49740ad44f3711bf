/* What a running instance has been doing lately. The idle watcher, eviction and quiescing all judge by this.
 * No call yields. */
#pragma once
#include "nodeagent/agent/instance/instance.h"

/* The pause after a snapshot that has failed is at least this long. */
#define RETRY_LEAST_MS 1000

/* Part of an instance. */
typedef struct {
    int64_t active_at;
    int64_t worked_at; /* When it last had work that Torpor knows of, such as an input or a call. */
    int64_t computed_alone_at,
        wrote_alone_at; /* When it last computed, or wrote its disk, without such work. */
    unsigned open_calls;
    unsigned detachments;       /* How many commands were left running since init last said that none runs. */
    double cpu;                 /* How many cores it has used lately. */
    gboolean is_evicted;        /* The node needs its room, so it is to hibernate early. */
    gboolean wants_hibernation; /* It has asked to hibernate, and nothing has happened since. */
    gboolean save_is_due;       /* A snapshot is to be taken even if the disk has not changed. */
    int64_t save_changes_at;    /* If not zero: when to take a snapshot, ahead of `snapshot_every`. */
    int64_t quiesced_until, sampled_until; /* See quiesce.h. */
    Cond changed;                          /* Wakes the idle watcher. */
    Cond noted;                            /* Broadcast at each activity. */
} Activity;

/* Notes activity of any kind, and thaws a sandbox that is frozen for being idle. */
void activity_note(Instance *instance);
/* Notes the end of a command or a file call. If the disk has changed, a snapshot follows after a quiet
 * moment. */
void activity_note_call_ended(Instance *instance);
/* Notes how a snapshot has ended. `failure` is NULL after a success. */
void activity_note_snapshot(Instance *instance, const GError *failure);
/* Has a snapshot taken in the background. */
void activity_save_soon(Instance *instance);
/* Freezes the sandbox for being idle, or thaws it, and reports a change. */
void activity_set_idle_frozen(Instance *instance, gboolean is_frozen);
/* This call alone yields. It asks init whether the last detached command has ended. */
void activity_look_for_commands(Instance *instance);

/* Whether it has work that Torpor knows of, or is kept from its work by the node. */
gboolean activity_has_work(const Instance *instance);
gboolean activity_has_been_idle(const Instance *instance, uint64_t ms);
/* When it was last active. */
int64_t activity_time(const Instance *instance);
/* Whether it has asked to hibernate, and is still idle. */
gboolean activity_wants_hibernation(const Instance *instance);

/* The processor time of its services, which does not count as activity. */
uint64_t activity_services_cpu_us(const Instance *instance);
/* The processor time that counts as activity. */
uint64_t activity_cpu_us(const Instance *instance);
/* Whether the use of so many cores counts as computing. */
gboolean activity_is_busy_share(const Instance *instance, double cores);
/* Whether it has been computing since activity_cpu_us() returned `earlier_us`, at the time `since`. */
gboolean activity_is_computing(const Instance *instance, uint64_t earlier_us, int64_t since);

/* Whether it has been idle for long enough to hibernate early, when the node needs its room. */
gboolean activity_is_evictable(const Instance *instance);
/* Has it hibernate early, unless it becomes active first. */
void activity_evict(Instance *instance);
/* Whether it has an epoch, and either is being evicted or no longer runs. */
gboolean activity_is_vacating(const Instance *instance);
