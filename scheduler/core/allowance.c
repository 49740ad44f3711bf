#include "scheduler/core/allowance.h"

#include "scheduler/core/spec.h"

Api__CredentialList *allowance_changed_credentials(const Stored__Runner *runner)
{
    return runner->credentials_epoch == runner->epoch ? runner->changed_credentials : NULL;
}

Api__Template *allowance_spec(const Stored__Runner *runner, Arena *arena)
{
    const Api__CredentialList *changed = allowance_changed_credentials(runner);
    if (!changed)
        return runner->spec;
    Api__Template *spec = arena_copy(arena, runner->spec, sizeof *spec);
    spec->credentials = changed->items;
    spec->n_credentials = changed->n_items;
    return spec;
}

static Api__CredentialList *credentials_of(const Api__Template *spec, Arena *arena)
{
    Api__CredentialList *list = message_new(arena, &api__credential_list__descriptor);
    list->items = spec->credentials;
    list->n_items = spec->n_credentials;
    return list;
}

gboolean allowance_follow(Stored__Runner *runner, const Api__Template *template, Arena *arena)
{
    const Stored__Runner before = *runner;
    Stored__Runner woken = *runner;
    spec_take_settings(&woken, template, arena);

    runner->spec = arena_copy(arena, runner->spec, sizeof *runner->spec);
    runner->spec->egress = woken.spec->egress;
    runner->spec->n_egress = woken.spec->n_egress;
    runner->template_egress = woken.template_egress;
    runner->n_template_egress = woken.n_template_egress;
    runner->egress_version = woken.egress_version;

    Api__CredentialList *credentials = credentials_of(woken.spec, arena);
    if (message_differs(credentials_of(allowance_spec(runner, arena), arena), credentials)) {
        runner->changed_credentials = credentials;
        runner->credentials_epoch = runner->epoch;
        runner->egress_version++;
    }
    return message_differs(&before, runner);
}
