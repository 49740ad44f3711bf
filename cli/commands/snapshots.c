/* The commands for snapshots, and for the store that holds them. */
#include <inttypes.h>

#include "cli/commands/commands.h"
#include "cli/commands/regions.h"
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

/* Calls a streaming method, and passes each response to `take`. The call is retried only if it breaks
 * before its first response. */
static gboolean follow(Cli *cli, const char *method, const void *request,
                       void (*take)(const void *response, void *sum), void *sum, GError **error)
{
    Retry retry = { 0 };
    gboolean has_begun = FALSE;
    if (!client_connect(cli, error))
        return FALSE;
    do {
        g_autoptr(RpcCall) call = rpc_open(cli->channel, method, request, 0);
        for (;;) {
            g_autoptr(Arena) arena = arena_new();
            const void *response = rpc_receive(call, arena, error);
            if (!response)
                break;
            has_begun = TRUE;
            take(response, sum);
        }
    } while (!has_begun && client_retry(&retry, error));
    return !*error;
}

typedef struct {
    const Cli *cli;
    uint64_t snapshots, chunks, segments, damaged;
} Checked;

static void take_checked(const void *message, void *sum)
{
    const Api__CheckStoreResponse *response = message;
    Checked *checked = sum;
    *checked = (Checked){ checked->cli, response->snapshots, response->chunks, response->segments,
                          checked->damaged + response->n_damage };
    for (size_t i = 0; i < response->n_damage; i++) {
        const Api__Damage *damage = response->damage[i];
        output_result(checked->cli,
                      json_pack("{ss sI ss}", "runner", damage->runner, "snapshot",
                                (json_int_t)damage->snapshot, "problem", damage->problem),
                      NULL);
        if (damage->snapshot)
            output_notice("snapshot %" PRIu64 " of %s: %s", damage->snapshot, damage->runner,
                          damage->problem);
        else
            output_notice("the log of %s: %s", damage->runner, damage->problem);
    }
}

static gboolean check(Cli *cli, GError **error)
{
    Checked checked = { cli };
    progress_begin("Checking the store");
    Api__CheckStoreRequest request = API__CHECK_STORE_REQUEST__INIT;
    request.region = cli_option(cli, "region");
    if (!follow(cli, "CheckStore", &request, take_checked, &checked, error))
        return FALSE;
    output_fields(cli, json_pack("{sI sI sI sI}", "snapshots", (json_int_t)checked.snapshots, "chunks",
                                 (json_int_t)checked.chunks, "segments", (json_int_t)checked.segments,
                                 "damaged", (json_int_t)checked.damaged));
    return !checked.damaged ||
           fail(error, ERR_DAMAGED, "the store is damaged; docs/storage.md says what to do");
}

typedef struct {
    uint64_t objects, bytes, problems;
} Collected;

static void take_collected(const void *message, void *sum)
{
    const Api__CollectGarbageResponse *response = message;
    Collected *collected = sum;
    *collected = (Collected){ response->deleted_objects, response->deleted_bytes,
                              collected->problems + response->n_problems };
    for (size_t i = 0; i < response->n_problems; i++)
        output_notice("%s", response->problems[i]);
}

static gboolean collect(Cli *cli, GError **error)
{
    Collected collected = { 0 };
    progress_begin("Collecting garbage");
    Api__CollectGarbageRequest request = API__COLLECT_GARBAGE_REQUEST__INIT;
    request.region = cli_option(cli, "region");
    if (!follow(cli, "CollectGarbage", &request, take_collected, &collected, error))
        return FALSE;
    output_fields(cli, json_pack("{sI sI}", "deleted_objects", (json_int_t)collected.objects, "deleted_bytes",
                                 (json_int_t)collected.bytes));
    return !collected.problems || fail(error, ERR_PRECONDITION, "some of the store was left as it is");
}

const Command snapshot_commands[] = {
    { "snapshot create", "NAME", 1, 1, "Store a runner's disk with its log's position, and print the id",
      create, OPTIONS({ "key", "KEY", "For 24 hours, the same key prints the first snapshot's id" }) },
    { "snapshot list", "NAME", 1, 1, "List a runner's snapshots", list },
    { "snapshot delete", "NAME ID", 2, 2, "Delete a snapshot; forks of it go on", destroy },
    { "store check", "", 0, 0, "Read and verify every snapshot and sealed log", check,
      OPTIONS(REGION_OPTION) },
    { "store gc", "", 0, 0, "Delete the objects that nothing needs, now", collect, OPTIONS(REGION_OPTION) },
    { NULL },
};
