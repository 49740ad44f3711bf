#include "scheduler/core/release.h"

#include "common/base/text.h"
#include "scheduler/core/allowance.h"
#include "scheduler/core/spec.h"

/* This is fewer exits than it takes to set an input aside. */
#define EXITS_TO_REVERT 3
/* So many failed inputs in a row outweigh any number of handled ones before them. */
#define BEST_TURN_SCORE 3
#define WORST_TURN_SCORE (-2)
#define LIMIT_FAILURE_BYTES 512

static void copy_release(Api__Template *to, const Api__Template *from)
{
    to->code = from->code;
    to->command = from->command;
    to->n_command = from->n_command;
    to->check = from->check;
    to->n_check = from->n_check;
    to->purge = from->purge;
    to->n_purge = from->n_purge;
    to->env = from->env;
    to->n_env = from->n_env;
    to->swap_timeout_ms = from->swap_timeout_ms;
}

Stored__Release *release_of(const Api__Template *spec, const char *bundle, Arena *arena)
{
    Stored__Release *release = message_new(arena, &stored__release__descriptor);
    release->spec = message_new(arena, &api__template__descriptor);
    release->bundle = (char *)bundle;
    copy_release(release->spec, spec);
    return release;
}

/* A runner that has a command may have inputs, so it keeps one. */
Api__Template *release_spec(const Stored__Runner *runner, const Stored__Release *release, Arena *arena)
{
    Api__Template *spec = arena_copy(arena, runner->spec, sizeof *spec);
    copy_release(spec, release->spec);
    if (!spec->n_command) {
        spec->command = runner->spec->command;
        spec->n_command = runner->spec->n_command;
    }
    return spec;
}

/* Whether the processes of the two would be the same. */
static gboolean is_same(const Api__Template *a, const Api__Template *b)
{
    gboolean same = g_str_equal(a->code, b->code) && a->n_command == b->n_command && a->n_env == b->n_env;
    for (size_t i = 0; same && i < a->n_command; i++)
        same = g_str_equal(a->command[i], b->command[i]);
    for (size_t i = 0; same && i < a->n_env; i++) {
        same = FALSE; /* A map has no order. */
        for (size_t k = 0; !same && k < b->n_env; k++)
            same = g_str_equal(a->env[i]->key, b->env[k]->key) &&
                   g_str_equal(a->env[i]->value, b->env[k]->value);
    }
    return same;
}

static gboolean has(const Stored__Runner *runner, const Stored__Release *release, Arena *arena)
{
    return is_same(runner->spec, release_spec(runner, release, arena));
}

static Stored__Swap *swap_new(Stored__SwapKind kind, Stored__Release *release, int64_t rollout, Arena *arena)
{
    Stored__Swap *swap = message_new(arena, &stored__swap__descriptor);
    swap->kind = kind;
    swap->release = release;
    swap->rollout = rollout;
    return swap;
}

static void begin(Stored__Runner *runner, Stored__Swap *swap)
{
    swap->id = ++runner->last_swap;
    swap->at_start = runner->swap && runner->swap->at_start;
    runner->swap = swap;
    runner->swap_problem = "";
}

static int64_t rollout_of(const Stored__Target *target)
{
    return target ? target->rollout : 0;
}

static gboolean is_undone(const Stored__Template *template, int64_t rollout)
{
    size_t count = template->n_undone;
    while (count && template->undone[count - 1] != rollout)
        count--;
    return count > 0;
}

static void override(Stored__Runner *runner, int64_t rollout)
{
    if (rollout > runner->tried_rollout) {
        runner->rollout_problem = "";
        runner->rollout_may_pass = FALSE;
    }
    runner->tried_rollout = MAX(runner->tried_rollout, rollout);
    runner->tried_before = MAX(runner->tried_before, rollout);
}

static void note_try(Stored__Runner *runner, const Stored__Swap *swap, char *problem, gboolean is_retryable)
{
    runner->rollout_may_pass = is_retryable;
    runner->tried_rollout = swap->rollout;
    runner->tried_before = swap->tried_before;
    runner->rollout_problem = problem;
}

uint64_t release_ask(Stored__Runner *runner, const Stored__Template *template, Stored__Release *release,
                     gboolean pin, Arena *arena)
{
    const Stored__Swap *pending = runner->swap;
    int64_t overridden = template ? rollout_of(template->settled) : 0;
    if (pending && pending->kind == SWAP_KIND(MANUAL) && pending->pin == pin &&
        is_same(pending->release->spec, release->spec))
        return pending->id;
    if (has(runner, release, arena)) {
        runner->swap = NULL;
        runner->pinned |= pin;
        runner->spec = release_spec(runner, release, arena);
        override(runner, overridden);
        runner->source_rollout = 0;
        return 0;
    }
    begin(runner, swap_new(SWAP_KIND(MANUAL), release, overridden, arena));
    runner->swap->pin = pin;
    return runner->swap->id;
}

void release_pin(Stored__Runner *runner, gboolean pinned)
{
    runner->pinned = pinned;
    if (pinned && runner->swap && runner->swap->kind != SWAP_KIND(MANUAL))
        runner->swap = NULL;
}

static Stored__Release *with_env(const Stored__Release *release, const Api__Template *spec, Arena *arena)
{
    Stored__Release *copy = release_of(release->spec, release->bundle, arena);
    copy->spec->env = spec->env;
    copy->spec->n_env = spec->n_env;
    return copy;
}

/* Returns the swap that the template's rollouts call for, or NULL. */
static Stored__Swap *find_due(const Stored__Runner *runner, const Stored__Template *template, int64_t rollout,
                              gboolean at_start, Arena *arena)
{
    const Stored__Target *target =
        rollout && rollout == rollout_of(template->open) ? template->open : template->settled;
    Stored__Swap *due = NULL;
    if (runner->pinned || !*runner->bundle)
        return NULL;
    gboolean is_void = is_undone(template, runner->tried_rollout) || (at_start && runner->rollout_may_pass);
    int64_t tried = is_void ? runner->tried_before : runner->tried_rollout;
    if (target && tried < target->rollout) {
        due = swap_new(SWAP_KIND(ROLLOUT), target->release, target->rollout, arena);
        due->tried_before = tried;
        due->leaves_undone = is_undone(template, runner->source_rollout);
    } else if (is_undone(template, runner->source_rollout)) {
        due = swap_new(SWAP_KIND(UNDO),
                       runner->previous ? runner->previous
                                        : release_of(template->template_, template->bundle, arena),
                       runner->source_rollout, arena);
    }
    if (due && at_start)
        due->release = with_env(due->release, template->template_, arena);
    return due && *due->release->bundle && !has(runner, due->release, arena) ? due : NULL;
}

gboolean release_is_occupied(const Stored__Runner *runner)
{
    return runner->swap &&
           (runner->swap->kind == SWAP_KIND(MANUAL) || runner->swap->kind == SWAP_KIND(REVERT));
}

static gboolean follow(Stored__Runner *runner, const Stored__Template *template, int64_t rollout,
                       gboolean at_start, Arena *arena)
{
    const Stored__Swap *pending = runner->swap;
    if (release_is_occupied(runner) || runner->throwaway_for)
        return FALSE;
    Stored__Swap *due = find_due(runner, template, rollout, at_start, arena);
    if (due && pending && due->kind == pending->kind && due->rollout == pending->rollout)
        return FALSE;
    if (due)
        begin(runner, due);
    else
        runner->swap = NULL;
    return due || pending;
}

gboolean release_follow(Stored__Runner *runner, const Stored__Template *template, int64_t rollout,
                        Arena *arena)
{
    return follow(runner, template, rollout, FALSE, arena);
}

void release_follow_at_start(Stored__Runner *runner, const Stored__Template *template, Arena *arena)
{
    runner->spec = allowance_spec(runner, arena);
    runner->changed_credentials = NULL;
    if (template) {
        spec_take_settings(runner, template->template_, arena);
        follow(runner, template, 0, TRUE, arena);
    }
    if (runner->swap) {
        runner->swap = arena_copy(arena, runner->swap, sizeof *runner->swap);
        runner->swap->at_start = TRUE;
    }
}

void release_make_canary(Stored__Runner *runner, const Stored__Target *target, Arena *arena)
{
    runner->throwaway_for = target->rollout;
    begin(runner, swap_new(SWAP_KIND(ROLLOUT), target->release, target->rollout, arena));
    runner->swap->at_start = TRUE;
}

void release_accept(Stored__Runner *runner, Arena *arena)
{
    const Stored__Swap *swap = g_steal_pointer(&runner->swap);
    gboolean is_forward = swap->kind == SWAP_KIND(MANUAL) || swap->kind == SWAP_KIND(ROLLOUT);
    if (!swap->leaves_undone)
        runner->previous = is_forward ? release_of(runner->spec, runner->bundle, arena) : NULL;
    runner->spec = release_spec(runner, swap->release, arena);
    runner->bundle = swap->release->bundle;
    runner->done_swap = swap->id;
    runner->exits_left = runner->previous ? EXITS_TO_REVERT : 0;
    runner->turn_score = 0;
    runner->exits_in_a_row = 0;
    runner->pinned |= swap->pin;
    if (swap->kind == SWAP_KIND(MANUAL))
        override(runner, swap->rollout);
    if (swap->kind == SWAP_KIND(ROLLOUT))
        note_try(runner, swap, "", FALSE);
    runner->source_rollout = swap->kind == SWAP_KIND(ROLLOUT) ? swap->rollout : 0;
}

void release_reject(Stored__Runner *runner, char *problem, gboolean is_retryable)
{
    const Stored__Swap *swap = g_steal_pointer(&runner->swap);
    runner->failed_swap = swap->id;
    runner->swap_problem = problem;
    if (is_retryable && swap->at_start)
        return;
    if (swap->kind == SWAP_KIND(ROLLOUT))
        note_try(runner, swap, problem, is_retryable);
    if (swap->kind == SWAP_KIND(UNDO))
        runner->source_rollout = 0;
}

/* Whether the runner has the code of the last rollout that it has tried. */
static gboolean runs_rollout(const Stored__Runner *runner)
{
    return runner->source_rollout && runner->source_rollout == runner->tried_rollout;
}

/* The score stops at both ends, so a runner that keeps doing the same causes no more writes of its record. */
void release_note_turn(Stored__Runner *runner, const char *failure, Arena *arena)
{
    if (!runs_rollout(runner))
        return;
    runner->exits_in_a_row = 0;
    runner->turn_score += failure ? -1 : 1;
    runner->turn_score = CLAMP(runner->turn_score, WORST_TURN_SCORE, BEST_TURN_SCORE);
    if (runner->turn_score > 0) {
        runner->rollout_problem = "";
    } else if (failure && !*runner->rollout_problem) {
        g_autofree char *shown = text_cut(failure, LIMIT_FAILURE_BYTES);
        runner->rollout_problem = arena_printf(arena, "Inputs fail on %s: %s", runner->spec->code, shown);
    }
}

static void count_exit(Stored__Runner *runner, const char *cause, Arena *arena)
{
    if (!runs_rollout(runner) || runner->exits_in_a_row == EXITS_TO_REVERT ||
        ++runner->exits_in_a_row < EXITS_TO_REVERT)
        return;
    runner->turn_score = MIN(runner->turn_score, 0);
    runner->rollout_problem = arena_printf(arena, "%s has ended %d times in a row and finished no input: %s",
                                           runner->spec->code, EXITS_TO_REVERT, cause);
}

gboolean release_note_exit(Stored__Runner *runner, const char *cause, Arena *arena)
{
    count_exit(runner, cause, arena);
    if (!runner->swap && !runner->pinned && runner->exits_left && !--runner->exits_left) {
        begin(runner, swap_new(SWAP_KIND(REVERT), runner->previous, 0, arena));
        runner->swap_problem = arena_printf(arena, "%s has ended %d times and committed nothing: %s",
                                            runner->spec->code, EXITS_TO_REVERT, cause);
        if (runs_rollout(runner))
            runner->rollout_problem = runner->swap_problem;
    }
    return runner->swap && runner->swap->kind == SWAP_KIND(REVERT);
}

void release_note_commit(Stored__Runner *runner)
{
    runner->exits_left = 0;
    if (runner->swap && runner->swap->kind == SWAP_KIND(REVERT)) {
        runner->swap = NULL;
        runner->swap_problem = "";
    }
}
