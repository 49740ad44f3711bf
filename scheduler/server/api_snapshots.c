#include "scheduler/control/history.h"
#include "scheduler/server/api.h"
#include "scheduler/storage/check.h"
#include "scheduler/storage/collect.h"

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
    g_autoptr(Entry) entry = api_open_entry(call, region, request->name, error);
    g_autoptr(View) view =
        entry ? history_save(entry, request->idempotency_key, &snapshot, rpc_arena(call), error) : NULL;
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
    g_autoptr(Entry) entry = api_open_entry(call, region, request->name, error);
    g_autoptr(View) view = entry ? entry_read(entry, error) : NULL;
    Listing listing;
    if (!view || !api_list_folder(call, region, key_of_member(arena, KEYS_SNAPSHOTS, view->runner),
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
    g_autoptr(Entry) entry = api_open_entry(call, region, request->name, error);
    api_note_number(call, "snapshot", request->id);
    g_autoptr(View) view = entry ? history_delete(entry, request->id, error) : NULL;
    if (view)
        api_note_runner(call, view->runner);
    return view && rpc_reply(call, &(Api__DeleteSnapshotResponse)API__DELETE_SNAPSHOT_RESPONSE__INIT);
}

static gboolean send_checked(void *call, const Api__CheckStoreResponse *progress, GError **error)
{
    return rpc_send(call, progress, error);
}

API_HANDLER(api_check_store)
{
    return check_store(region, rpc_caller(call), send_checked, call, error);
}

static gboolean send_collected(void *call, const Api__CollectGarbageResponse *progress, GError **error)
{
    return rpc_send(call, progress, error);
}

API_HANDLER(api_collect_garbage)
{
    return collect_all(region, rpc_caller(call), send_collected, call, error);
}
