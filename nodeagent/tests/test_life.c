#include "common/testing/testing.h"
#include "nodeagent/life/life.h"

#define EPOCH 5
#define NO_NODE_FREEZES 0

static LifeAction start(InstanceLife *life, uint64_t epoch, uint64_t abandoned_epoch)
{
    g_autoptr(GError) error = NULL;
    LifeAction action = life_start(life, epoch, abandoned_epoch, &error);
    assert_int_equal(error != NULL, action == ACT_REFUSE);
    return action;
}

static LifeAction hibernate(InstanceLife *life, HibernationOrder order, ErrorCode *code)
{
    g_autoptr(GError) error = NULL;
    LifeAction action = life_hibernate(life, &order, &error);
    assert_int_equal(error != NULL, action == ACT_REFUSE || action == ACT_DECLINE);
    *code = error ? error_code(error) : 0;
    return action;
}

static InstanceLife running(void)
{
    InstanceLife life = { 0 };
    assert_int_equal(start(&life, EPOCH, 0), ACT_PROVISION);
    assert_int_equal(life_apply(&life, ON_PROVISIONED), ACT_LAUNCH);
    assert_int_equal(life_apply(&life, ON_LAUNCHED), ACT_RUN);
    return life;
}

static InstanceLife uploading(void)
{
    InstanceLife life = running();
    ErrorCode code;
    assert_int_equal(hibernate(&life, (HibernationOrder){ .epoch = EPOCH, .hibernation = 1 }, &code),
                     ACT_SUSPEND);
    assert_int_equal(life_apply(&life, ON_SUSPENDED), ACT_UPLOAD);
    return life;
}

static Disposal dispose(const InstanceLife *life)
{
    const char *reason = NULL;
    Disposal disposal = life_dispose(life, FALSE, &reason);
    assert_int_equal(reason != NULL, disposal != DISPOSE_AS_CACHE);
    return disposal;
}

static void test_an_epoch_starts_once(void **state)
{
    InstanceLife life = running();
    assert_int_equal(start(&life, EPOCH, 0), ACT_NOTHING);
    assert_int_equal(start(&life, EPOCH - 1, 0), ACT_REFUSE);
    assert_int_equal(life_stop(&life, EPOCH - 1), ACT_REFUSE);
    assert_int_equal(life_stop(&life, EPOCH), ACT_END);
    life_apply(&life, ON_ENDED);
    assert_int_equal(start(&life, EPOCH, 0), ACT_REFUSE);
    assert_int_equal(start(&life, EPOCH + 1, 0), ACT_PROVISION);
}

static void test_only_a_cache_is_prepared(void **state)
{
    InstanceLife life = running(), cache = { 0 };
    assert_fails(life_prepare(&life, 0, &error), ERR_ABORTED, "has an instance");
    assert_fails(life_prepare(&cache, EPOCH, &error), ERR_ABORTED, "has an instance");
    assert_ok(life_prepare(&cache, 0, &error));
    assert_false(life_is_awake(&cache));
}

static void test_a_declined_hibernation_stays_failed(void **state)
{
    g_autoptr(GError) obstacle = g_error_new_literal(TORPOR_ERROR, ERR_EXHAUSTED, "full");
    const struct {
        HibernationOrder order;
        ErrorCode code;
    } cases[] = {
        { { .only_if_idle = TRUE }, ERR_PRECONDITION },
        { { .spares_input = TRUE, .has_input = TRUE }, ERR_PRECONDITION },
        { { .obstacle = obstacle }, ERR_ABORTED },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        InstanceLife life = running();
        HibernationOrder order = cases[i].order;
        order.epoch = EPOCH;
        order.hibernation = 1;
        ErrorCode code;
        assert_int_equal(hibernate(&life, order, &code), ACT_DECLINE);
        assert_int_equal(code, cases[i].code);
        assert_true(life_is_running(&life, EPOCH, NO_NODE_FREEZES));

        order.is_idle = TRUE;
        order.has_input = FALSE;
        order.obstacle = NULL;
        assert_int_equal(hibernate(&life, order, &code), ACT_REFUSE);
        assert_int_equal(code, cases[i].code);
        order.hibernation++;
        assert_int_equal(hibernate(&life, order, &code), ACT_SUSPEND);
    }
}

static void test_a_hibernation_holds_resources_until_it_cannot_fail(void **state)
{
    InstanceLife stored = uploading(), failed = uploading();
    assert_true(life_holds_resources(&stored));
    life_apply(&stored, ON_UPLOADED);
    assert_false(life_holds_resources(&stored));
    ErrorCode code;
    assert_int_equal(hibernate(&stored,
                               (HibernationOrder){ .epoch = EPOCH, .hibernation = 2, .only_if_idle = TRUE },
                               &code),
                     ACT_NOTHING);

    assert_int_equal(life_apply(&failed, ON_HIBERNATION_FAILED), ACT_RUN);
    assert_int_equal(life_freeze_reasons(&failed, NO_NODE_FREEZES), 0);
    assert_int_equal(hibernate(&failed, (HibernationOrder){ .epoch = EPOCH, .hibernation = 1 }, &code),
                     ACT_REFUSE);
}

static void test_a_sandbox_thaws_only_when_every_reason_is_gone(void **state)
{
    InstanceLife life = running();
    assert_true(life_set_frozen(&life, FROZEN_IDLE, TRUE));
    assert_false(life_set_frozen(&life, FROZEN_IDLE, TRUE));
    assert_ok(life_check_usable(&life, NO_NODE_FREEZES, &error));
    life_set_frozen(&life, FROZEN_GROWING, TRUE);
    life_set_frozen(&life, FROZEN_IDLE, FALSE);
    assert_int_equal(life_freeze_reasons(&life, NO_NODE_FREEZES), FROZEN_GROWING);
    assert_fails(life_check_usable(&life, NO_NODE_FREEZES, &error), ERR_EXHAUSTED, "kept growing");
    life_set_frozen(&life, FROZEN_GROWING, FALSE);
    assert_int_equal(life_freeze_reasons(&life, NO_NODE_FREEZES), 0);

    assert_fails(life_check_usable(&life, FROZEN_NODE_FULL, &error), ERR_EXHAUSTED, "short of disk space");
    assert_false(life_is_running(&life, EPOCH, FROZEN_NO_LEASE));
}

static void test_a_failed_disk_is_repaired_or_set_aside(void **state)
{
    InstanceLife life = running();
    assert_int_equal(life_apply(&life, ON_REPAIR), ACT_REFUSE);
    assert_int_equal(life_apply(&life, ON_DISK_FAILED), ACT_REPAIR_SOON);
    assert_int_equal(life_apply(&life, ON_DISK_FAILED), ACT_REFUSE);
    assert_fails(life_check_snapshot(&life, EPOCH, &error), ERR_UNAVAILABLE, "not repaired");
    assert_int_equal(life_apply(&life, ON_REPAIR), ACT_REPAIR);

    InstanceLife repaired = life;
    assert_int_equal(life_apply(&repaired, ON_REPAIRED), ACT_RUN);
    assert_ok(life_check_snapshot(&repaired, EPOCH, &error));
    assert_int_equal(dispose(&repaired), DISPOSE_AS_CACHE);

    life_apply(&life, ON_REPAIR_GIVEN_UP);
    assert_false(life_needs_repair(&life, EPOCH));
    assert_int_equal(dispose(&life), DISPOSE_SET_ASIDE);
}

static void test_work_that_is_in_no_snapshot_is_set_aside(void **state)
{
    InstanceLife replaced = running(), abandoned = running(), unknown = running(), uncommitted = uploading();
    assert_int_equal(start(&replaced, EPOCH + 1, EPOCH - 1), ACT_END);
    assert_int_equal(dispose(&replaced), DISPOSE_AS_CACHE);
    assert_int_equal(start(&abandoned, EPOCH + 1, EPOCH), ACT_END);
    assert_int_equal(dispose(&abandoned), DISPOSE_SET_ASIDE_IF_CHANGED);

    life_note_unknown(&unknown, EPOCH - 1);
    assert_int_equal(dispose(&unknown), DISPOSE_AS_CACHE);
    life_note_unknown(&unknown, EPOCH);
    life_note_abandoned(&unknown, EPOCH);
    assert_int_equal(dispose(&unknown), DISPOSE_SET_ASIDE);
    assert_int_equal(life_dispose(&unknown, TRUE, &(const char *){ NULL }), DISPOSE_AS_CACHE);

    life_note_abandoned(&uncommitted, EPOCH);
    life_apply(&uncommitted, ON_STALE);
    life_apply(&uncommitted, ON_UPLOADED);
    assert_int_equal(dispose(&uncommitted), DISPOSE_SET_ASIDE);
}

/* ---- Every cell, from every life that can be reached */

/* Epochs and hibernations are numbered up to this, which keeps the set of lives finite. */
#define HIGHEST 2

static char *name_of(const InstanceLife *life)
{
    return g_strdup_printf("%d %d %d %u %d %d %d %d %d %d", life->state, life->health, life->fate,
                           life->freezes, (int)life->epoch, (int)life->next_epoch, (int)life->ended_epoch,
                           (int)life->hibernation, (int)life->stored_hibernation,
                           (int)life->failed_hibernation);
}

/* `number` is the epoch or the hibernation of an order. */
static LifeAction deliver(InstanceLife *life, LifeEvent event, uint64_t number)
{
    g_autoptr(GError) ignored = NULL;
    ErrorCode code;
    switch (event) {
    case ON_START:
        return start(life, number, number - 1);
    case ON_PREPARE:
        return life_prepare(life, 0, &ignored);
    case ON_HIBERNATE:
        return hibernate(life, (HibernationOrder){ .epoch = life->epoch, .hibernation = number }, &code);
    case ON_STOP:
        return life_stop(life, number);
    case ON_PROVISIONED:
    case ON_PREPARED:
        /* The agent reports the one of these that fits the order it has served. */
        return (event == ON_PROVISIONED) == (life->next_epoch != 0) ? life_apply(life, event) : ACT_REFUSE;
    default:
        return life_apply(life, event);
    }
}

static void check_life(const InstanceLife *life)
{
    gboolean has_sandbox =
        life->state != LIFE_CACHED && life->state != LIFE_PROVISIONING && life->state != LIFE_REMOVED;
    assert_int_equal(life->epoch != 0, has_sandbox);
    assert_true(!life->epoch || life->epoch > life->ended_epoch);
    assert_true(!life->next_epoch || life->state == LIFE_PROVISIONING);
    assert_true(has_sandbox || (life->health == HEALTH_SOUND && life->fate == WORK_STORED));

    /* Nothing may write to a disk that has failed, has its last snapshot taken, or belongs to a past epoch.
     */
    if (life->health != HEALTH_SOUND || life->state == LIFE_UPLOADING || life->state == LIFE_HIBERNATED ||
        life->state == LIFE_STALE)
        assert_int_not_equal(life_freeze_reasons(life, NO_NODE_FREEZES), 0);
    g_autoptr(GError) error = NULL;
    if (life_check_snapshot(life, life->epoch, &error))
        assert_true(life->state != LIFE_STALE && !life->stored_hibernation && life->health == HEALTH_SOUND);
    assert_int_equal(dispose(life) == DISPOSE_AS_CACHE,
                     life->fate == WORK_STORED && life->health != HEALTH_BROKEN);

    /* No life is stuck: a heartbeat can always end its epoch. */
    InstanceLife ended = *life;
    if (has_sandbox) {
        assert_int_equal(life_apply(&ended, ON_STALE), ACT_STOP_SOON);
        assert_int_equal(life_stop(&ended, life->epoch), ACT_END);
        assert_int_equal(life_apply(&ended, ON_ENDED), ACT_TIDY);
    }
}

static void check_step(const InstanceLife *before, LifeAction action, const InstanceLife *after)
{
    g_autofree char *old_name = name_of(before), *new_name = name_of(after);
    if (action == ACT_REFUSE || before->state == LIFE_REMOVED)
        assert_string_equal(old_name, new_name);
    assert_true(after->ended_epoch >= before->ended_epoch);
    assert_int_equal(action == ACT_RUN, before->state != LIFE_RUNNING && after->state == LIFE_RUNNING);
    if (before->state == LIFE_STALE || before->stored_hibernation)
        assert_false(life_holds_resources(after));
    if (before->epoch && before->epoch == after->epoch) {
        assert_true(after->fate >= before->fate);
        assert_true(after->failed_hibernation >= before->failed_hibernation);
    } else if (before->epoch) {
        /* An epoch is lost only through ACT_END, which decides about the disk. */
        assert_int_equal(before->state, LIFE_STALE);
        assert_int_equal(after->ended_epoch, before->epoch);
    }
}

static void test_no_history_breaks_an_invariant(void **state)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GArray) lives = g_array_new(FALSE, FALSE, sizeof(InstanceLife));
    const InstanceLife first[] = { life_recover(0, 0, 0), life_recover(1, 0, 0), life_recover(1, 2, 1) };
    g_array_append_vals(lives, first, G_N_ELEMENTS(first));
    gboolean is_reached[LIFE_STATE_COUNT] = { 0 }, is_accepted[LIFE_EVENT_COUNT] = { 0 };

    for (guint i = 0; i < lives->len; i++) {
        const InstanceLife before = g_array_index(lives, InstanceLife, i);
        if (!g_hash_table_add(seen, name_of(&before)))
            continue;
        check_life(&before);
        is_reached[before.state] = TRUE;
        for (LifeEvent event = 0; event < LIFE_EVENT_COUNT; event++) {
            for (uint64_t number = 1; number <= HIGHEST; number++) {
                InstanceLife after = before;
                LifeAction action = deliver(&after, event, number);
                check_step(&before, action, &after);
                is_accepted[event] |= action != ACT_REFUSE;
                g_array_append_val(lives, after);
            }
        }
        InstanceLife unknown = before;
        life_note_unknown(&unknown, before.epoch);
        g_array_append_val(lives, unknown);
    }
    for (LifeState each = 0; each < LIFE_STATE_COUNT; each++)
        assert_true(is_reached[each]);
    for (LifeEvent event = 0; event < LIFE_EVENT_COUNT; event++)
        assert_true(is_accepted[event]);
}

int main(void)
{
    static const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_epoch_starts_once),
        cmocka_unit_test(test_only_a_cache_is_prepared),
        cmocka_unit_test(test_a_declined_hibernation_stays_failed),
        cmocka_unit_test(test_a_hibernation_holds_resources_until_it_cannot_fail),
        cmocka_unit_test(test_a_sandbox_thaws_only_when_every_reason_is_gone),
        cmocka_unit_test(test_a_failed_disk_is_repaired_or_set_aside),
        cmocka_unit_test(test_work_that_is_in_no_snapshot_is_set_aside),
        cmocka_unit_test(test_no_history_breaks_an_invariant),
    };
    testing_main(tests);
}
