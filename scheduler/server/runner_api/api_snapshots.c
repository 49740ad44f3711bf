/* The RPCs that create, list and delete a runner's snapshots. */
#include "scheduler/control/requests/snapshots.h"
#include "scheduler/server/calls/api.h"

static Api__Snapshot *describe(const Stored__Snapshot *record, Arena *arena)
{
    Api__Snapshot *snapshot = message_new(arena, &api__snapshot__descriptor);
    snapshot->id = record->id;
    snapshot->time_us = record->time_us;
    snapshot->log_seq = record->log_seq;
    snapshot->manual = record->manual;
    snapshot->stored_bytes = record->ref ? record->ref->stored_bytes : 0;
    snapshot->added_bytes = record->ref ? record->ref->added_bytes : 0;
    return snapshot;
}

API_HANDLER(api_create_snapshot)
{
    const Api__CreateSnapshotRequest *request = rpc_request(call);
    const Stored__Snapshot *snapshot = NULL;
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    g_autoptr(RunnerView) view =
        handle ? runner_save_snapshot(handle, request->idempotency_key, &snapshot, rpc_arena(call), error)
               : NULL;
    if (!view)
        return FALSE;
    api_note_runner(call, view->runner);
    api_note_number(call, "snapshot", snapshot->id);
    return rpc_reply(call, describe(snapshot, rpc_arena(call)));
}

API_HANDLER(api_list_snapshots)
{
    const Api__ListSnapshotsRequest *request = rpc_request(call);
    Arena *arena = rpc_arena(call);
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    g_autoptr(RunnerView) view = handle ? runner_read(handle, error) : NULL;
    Listing listing;
    if (!view || !api_list_folder(call, context, key_of_member(arena, KEYS_SNAPSHOTS, view->runner),
                                  &stored__snapshot__descriptor, request->page_size, request->page_token,
                                  &listing, error))
        return FALSE;
    Api__ListSnapshotsResponse response = API__LIST_SNAPSHOTS_RESPONSE__INIT;
    response.next_page_token = listing.next_token;
    for (size_t i = 0; i < listing.n_records; i++)
        message_append(arena, &response, snapshots, describe(listing.records[i], arena));
    return rpc_reply(call, &response);
}

API_HANDLER(api_delete_snapshot)
{
    const Api__DeleteSnapshotRequest *request = rpc_request(call);
    g_autoptr(RunnerHandle) handle = api_open_runner(call, context, request->name, error);
    api_note_number(call, "snapshot", request->id);
    g_autoptr(RunnerView) view = handle ? runner_delete_snapshot(handle, request->id, error) : NULL;
    if (view)
        api_note_runner(call, view->runner);
    return view && rpc_reply(call, &(Api__DeleteSnapshotResponse)API__DELETE_SNAPSHOT_RESPONSE__INIT);
}
