#include "nodeagent/runner/batch.h"

static gboolean add_commit(Batch *batch, const Stored__SessionState *state, const Line *line, Arena *arena,
                           GError **error)
{
    uint64_t in_hand = batch->acknowledged ? 0 : state->input_in_hand;
    if (!batch->ready)
        return fail(error, ERR_INVALID, "a commit came before \"ready\"");
    if (line->ack && line->ack != in_hand)
        return fail(error, ERR_INVALID,
                    "\"ack\" names input %" G_GUINT64_FORMAT ", which is not the current one", line->ack);
    Cluster__Commit *commit = message_new(arena, &cluster__commit__descriptor);
    commit->input = in_hand;
    commit->ack = line->ack != 0;
    commit->error = line->error ? line->error : "";
    commit->has_exit = line->has_exit;
    commit->exit_status = line->exit_status;
    commit->events = line->events;
    commit->n_events = line->n_events;
    message_append(arena, &batch->request, commits, commit);
    batch->events += line->n_events;
    batch->acknowledged |= commit->ack;
    return TRUE;
}

/* FALSE if there is no whole line, or it is refused. A commit that waits for the disk goes alone. */
static gboolean add_line(Batch *batch, const Framing *framing, const Stored__SessionState *state,
                         Binary written, Arena *arena)
{
    size_t rest = written.len - batch->bytes;
    if (!rest)
        return FALSE;
    Line line;
    size_t size = framing->take((Binary){ rest, written.data + batch->bytes }, &line, arena, &batch->refusal);
    if (!size || (line.sync_disk && batch->bytes) ||
        (line.type == LINE_COMMIT && !add_commit(batch, state, &line, arena, &batch->refusal)))
        return FALSE;
    batch->sync_disk = line.sync_disk;
    batch->held = line.type == LINE_HOLD || (batch->held && line.type != LINE_RELEASE);
    batch->ready |= line.type == LINE_READY;
    batch->suspended |= line.type == LINE_SUSPENDED && state->suspend_sent;
    batch->bytes += size;
    return TRUE;
}

Batch batch_gather(const Framing *framing, const Stored__SessionState *state, Binary written, Arena *arena)
{
    Batch batch = { .request = CLUSTER__COMMIT_REQUEST__INIT, .ready = state->ready, .held = state->held };
    while (batch.request.n_commits < LIMIT_COMMITS_PER_REQUEST && batch.events <= LIMIT_COMMIT_EVENTS &&
           batch.bytes <= BATCH_BYTES && !batch.sync_disk && add_line(&batch, framing, state, written, arena))
        ;
    return batch;
}
