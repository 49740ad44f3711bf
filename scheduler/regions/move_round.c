#include "scheduler/regions/move_round.h"

static gboolean is_copy_of(const Stored__Runner *runner, const char *move_id)
{
    return lifecycle_is_incoming(runner) && g_str_equal(runner->move->id, move_id);
}

typedef struct {
    const MoveRound *move_round;
    RunnerChangeFunc func;
    void *arg;
} Guarded;

static gboolean change_if_latest_round(RunnerChange *change, void *arg, GError **error)
{
    const Guarded *guarded = arg;
    const RunnerView *last = guarded->move_round->view;
    change->allowed_while_moving = TRUE;
    if (!is_copy_of(&change->runner, guarded->move_round->move_id) ||
        (last && change->runner.epoch != last->runner->epoch))
        return fail(error, ERR_ABORTED, "a later round of the move has begun, or it has ended");
    return guarded->func(change, guarded->arg, error);
}

gboolean move_round_change(MoveRound *move_round, RunnerChangeFunc func, void *arg, GError **error)
{
    RunnerView *view = runner_change(move_round->handle, change_if_latest_round,
                                     &(Guarded){ .move_round = move_round, .func = func, .arg = arg }, error);
    if (error_is(*error, ERR_NOT_FOUND))
        error_recode(error, ERR_ABORTED);
    if (view && move_round->view)
        view_release(move_round->view);
    move_round->view = view ? view : move_round->view;
    return view != NULL;
}
