/* The commands for snapshots. */
#include <inttypes.h>

#include "cli/commands/shared/commands.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"

static json_t *describe(const Api__Snapshot *snapshot)
{
    return json_pack("{sI ss so sI sI sI}", "id", (json_int_t)snapshot->id, "kind",
                     snapshot->manual ? "manual" : "automatic", "time", json_time(snapshot->time_us),
                     "log_seq", (json_int_t)snapshot->log_seq, "stored_bytes",
                     (json_int_t)snapshot->stored_bytes, "added_bytes", (json_int_t)snapshot->added_bytes);
}

static gboolean create(Cli *cli, GError **error)
{
    Api__CreateSnapshotRequest request = API__CREATE_SNAPSHOT_REQUEST__INIT;
    request.name = cli->operands[0];
    request.idempotency_key = client_key(cli);
    progress_begin("Storing %s", request.name);
    const Api__Snapshot *snapshot = client_call(cli, "CreateSnapshot", &request, error);
    if (snapshot)
        output_result(cli, describe(snapshot), arena_printf(cli->arena, "%" PRIu64, snapshot->id));
    return snapshot != NULL;
}

static gboolean list(Cli *cli, GError **error)
{
    Api__ListSnapshotsRequest request = API__LIST_SNAPSHOTS_REQUEST__INIT;
    request.name = cli->operands[0];
    g_autoptr(Table) table = table_new(cli, "id kind time log_seq stored_bytes added_bytes");
    g_autoptr(GPtrArray) snapshots = client_list(cli, "ListSnapshots", &request, "snapshots", error);
    for (guint i = 0; snapshots && i < snapshots->len; i++)
        table_add(table, describe(snapshots->pdata[i]));
    return snapshots && table_print(table);
}

static gboolean destroy(Cli *cli, GError **error)
{
    Api__DeleteSnapshotRequest request = API__DELETE_SNAPSHOT_REQUEST__INIT;
    request.name = cli->operands[0];
    if (!cli_id(cli->operands[1], "snapshot", &request.id, error) ||
        !client_call(cli, "DeleteSnapshot", &request, error))
        return FALSE;
    output_result(cli, json_pack("{sI sb}", "id", (json_int_t)request.id, "deleted", TRUE), NULL);
    return TRUE;
}

const Command snapshot_commands[] = {
    { .name = "snapshot create",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Store a runner's disk with its log's position, and print the id",
      .run = create,
      .options = OPTIONS({ "key", "KEY", "For 24 hours, the same key prints the first snapshot's id" }) },
    { .name = "snapshot list",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "List a runner's snapshots",
      .run = list },
    { .name = "snapshot delete",
      .operands = "NAME ID",
      .least = 2,
      .most = 2,
      .summary = "Delete a snapshot; forks of it go on",
      .run = destroy },
    { NULL },
};
