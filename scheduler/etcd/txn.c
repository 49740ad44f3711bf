#include "scheduler/etcd/txn.h"

#include "common/loop/sync.h"
#include "proto/limits.h"
#include "scheduler/etcd/members.h"

/* A second request is prepared while etcd syncs the first. More would only make the groups smaller. */
#define SENDERS 2
/* etcd counts operations across the two levels, and takes 1.5 MiB in a request. */
#define GROUP_MEMBERS (ETCD_LIMIT_OPERATIONS / 2)
#define GROUP_BYTES MIB
/* What etcd stores with each key and value. */
#define OPERATION_OVERHEAD_BYTES 64

struct Txn {
    Arena *arena;
    Etcd__TxnRequest request;
    /* These are used while the transaction waits in a group. */
    Cond ended;
    int64_t revision;
    GError *error;
};

Txn *txn_new(void)
{
    Arena *arena = arena_new();
    return arena_copy(arena, &(Txn){ .arena = arena, .request = ETCD__TXN_REQUEST__INIT }, sizeof(Txn));
}

void txn_free(Txn *txn)
{
    g_clear_error(&txn->error);
    arena_free(txn->arena);
}

static Etcd__Condition *add_condition(Txn *txn, const char *key)
{
    Etcd__Condition *condition = message_new(txn->arena, &etcd__condition__descriptor);
    condition->key = arena_strdup(txn->arena, key);
    message_append(txn->arena, &txn->request, conditions, condition);
    return condition;
}

void txn_require(Txn *txn, const char *key, int64_t revision)
{
    Etcd__Condition *condition = add_condition(txn, key);
    condition->target = ETCD__CONDITION__TARGET__MOD;
    condition->operand_case = ETCD__CONDITION__OPERAND_MOD_REVISION;
    condition->mod_revision = revision;
}

void txn_require_writes_at_most(Txn *txn, const char *key, int64_t writes)
{
    Etcd__Condition *condition = add_condition(txn, key);
    condition->target = ETCD__CONDITION__TARGET__VERSION;
    condition->relation = ETCD__CONDITION__RELATION__LESS;
    condition->operand_case = ETCD__CONDITION__OPERAND_VERSION;
    condition->version = writes + 1;
}

gboolean txn_has_condition_on(const Txn *txn, const char *key)
{
    for (size_t i = 0; i < txn->request.n_conditions; i++)
        if (g_str_equal(txn->request.conditions[i]->key, key))
            return TRUE;
    return FALSE;
}

static Etcd__Operation *add_operation(Txn *txn)
{
    Etcd__Operation *operation = message_new(txn->arena, &etcd__operation__descriptor);
    message_append(txn->arena, &txn->request, operations, operation);
    return operation;
}

void txn_put(Txn *txn, const char *key, const void *record, int64_t lease)
{
    Etcd__Put *put = add_operation(txn)->put = message_new(txn->arena, &etcd__put__descriptor);
    put->key = arena_strdup(txn->arena, key);
    put->value.data = arena_alloc(txn->arena, protobuf_c_message_get_packed_size(record));
    put->value.len = protobuf_c_message_pack(record, put->value.data);
    put->lease = lease;
}

void txn_delete(Txn *txn, const char *from, const char *to)
{
    Etcd__Delete *range = add_operation(txn)->delete_ = message_new(txn->arena, &etcd__delete__descriptor);
    range->key = arena_strdup(txn->arena, from);
    range->range_end = arena_strdup(txn->arena, to ? to : "");
}

void txn_include(Txn *txn, const Txn *other)
{
    const Etcd__TxnRequest *copy = message_clone(txn->arena, &other->request);
    for (size_t i = 0; i < copy->n_conditions; i++)
        message_append(txn->arena, &txn->request, conditions, copy->conditions[i]);
    for (size_t i = 0; i < copy->n_operations; i++)
        message_append(txn->arena, &txn->request, operations, copy->operations[i]);
}

gboolean txn_has_writes(const Txn *txn)
{
    return txn->request.n_operations > 0;
}

size_t txn_bytes(const Txn *txn)
{
    size_t bytes = 0;
    for (size_t i = 0; i < txn->request.n_operations; i++)
        bytes +=
            OPERATION_OVERHEAD_BYTES + protobuf_c_message_get_packed_size(&txn->request.operations[i]->base);
    return bytes;
}

static const Etcd__TxnResponse *send_writes(Txn *txn, Etcd *etcd, gboolean *repeated, GError **error)
{
    Pressure *pressure = members_pressure(etcd->members);
    const Etcd__TxnResponse *response =
        members_call(etcd->members, METHOD_TXN, &txn->request, repeated, txn->arena, error);
    pressure->written_bytes += txn_bytes(txn);
    if (pressure->written_bytes > pressure->noticed_bytes)
        cond_broadcast(&pressure->changed);
    return response;
}

static int64_t revision_of_commit(gboolean succeeded, const Etcd__TxnResponse *response, gboolean repeated,
                                  GError **error)
{
    if (succeeded && response->header)
        return response->header->revision;
    /* A repeated request may have failed its conditions only because its first copy succeeded. */
    if (repeated || succeeded)
        error_set(error, ERR_UNAVAILABLE,
                  "the connection to etcd broke during a write, which may have been made");
    else
        error_set(error, ERR_ABORTED, "another write came first");
    return 0;
}

int64_t txn_commit(Txn *txn, Etcd *etcd, GError **error)
{
    gboolean repeated = FALSE;
    const Etcd__TxnResponse *response = send_writes(txn, etcd, &repeated, error);
    return response ? revision_of_commit(response->succeeded, response, repeated, error) : 0;
}

/* Each transaction of the group is nested in the outer one, so it succeeds or fails by itself. */
static void send_group(Etcd *etcd)
{
    g_autoptr(Txn) outer = txn_new();
    g_autoptr(GPtrArray) group = g_ptr_array_new();
    size_t bytes = 0;
    for (Txn *txn; group->len < GROUP_MEMBERS && (txn = g_queue_peek_head(&etcd->writing));) {
        bytes += protobuf_c_message_get_packed_size(&txn->request.base);
        if (group->len && bytes > GROUP_BYTES)
            break;
        g_ptr_array_add(group, g_queue_pop_head(&etcd->writing));
        add_operation(outer)->txn = &txn->request;
    }

    gboolean repeated = FALSE;
    g_autoptr(GError) error = NULL;
    const Etcd__TxnResponse *response = send_writes(outer, etcd, &repeated, &error);
    for (guint i = 0; i < group->len; i++) {
        Txn *txn = group->pdata[i];
        if (!response)
            txn->error = g_error_copy(error);
        else if (i >= response->n_outcomes || !response->outcomes[i]->txn)
            error_set(&txn->error, ERR_UNAVAILABLE, "etcd has left a write unanswered");
        else
            txn->revision =
                revision_of_commit(response->outcomes[i]->txn->succeeded, response, repeated, &txn->error);
        cond_broadcast(&txn->ended);
    }
}

static void send_groups(void *arg)
{
    Etcd *etcd = arg;
    while (etcd->writing.length)
        send_group(etcd);
    etcd->senders--;
}

/* etcd judges all conditions of a group before it makes any write, and lets a group put a key only once. */
static gboolean fits_a_group(const Txn *txn)
{
    for (size_t i = 0; i < txn->request.n_conditions; i++)
        if (txn->request.conditions[i]->target == ETCD__CONDITION__TARGET__VERSION)
            return FALSE;
    return MAX(txn->request.n_conditions, txn->request.n_operations) <= ETCD_LIMIT_OPERATIONS - GROUP_MEMBERS;
}

int64_t txn_commit_grouped(Txn *txn, Etcd *etcd, GError **error)
{
    if (!fits_a_group(txn))
        return txn_commit(txn, etcd, error);
    g_queue_push_tail(&etcd->writing, txn);
    if (etcd->senders < SENDERS) {
        etcd->senders++;
        coro_spawn(send_groups, etcd);
    }
    cond_wait_through(&txn->ended);
    if (txn->error)
        g_propagate_error(error, g_steal_pointer(&txn->error));
    return txn->revision;
}
