/* The commands that check the object store and collect its garbage. */
#include <inttypes.h>

#include "cli/commands/shared/commands.h"
#include "cli/commands/shared/regions.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"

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
    *checked = (Checked){ .cli = checked->cli,
                          .snapshots = response->snapshots,
                          .chunks = response->chunks,
                          .segments = response->segments,
                          .damaged = checked->damaged + response->n_damage };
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
    Checked checked = { .cli = cli };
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
    *collected = (Collected){ .objects = response->deleted_objects,
                              .bytes = response->deleted_bytes,
                              .problems = collected->problems + response->n_problems };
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

const Command store_commands[] = {
    { .name = "store check",
      .operands = "",
      .summary = "Read and verify every snapshot and archived log",
      .run = check,
      .options = OPTIONS(REGION_OPTION) },
    { .name = "store gc",
      .operands = "",
      .summary = "Delete the objects that nothing needs, now",
      .run = collect,
      .options = OPTIONS(REGION_OPTION) },
    { NULL },
};
