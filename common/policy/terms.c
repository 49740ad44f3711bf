#include "common/policy/terms.h"

static gboolean sends_alike(const Api__Credential *a, const Api__Credential *b)
{
    return g_str_equal(a->secret, b->secret) && g_str_equal(a->scope, b->scope) &&
           g_str_equal(a->host, b->host) && g_str_equal(a->header, b->header) &&
           g_str_equal(a->prefix, b->prefix) && g_str_equal(a->basic_user, b->basic_user);
}

/* An empty list allows everything, so it covers every other list. */
static gboolean covers_requests(const Api__Credential *wide, const Api__Credential *narrow)
{
    if ((wide->n_methods && !narrow->n_methods) || (wide->n_paths && !narrow->n_paths))
        return FALSE;
    for (size_t i = 0; i < MAX(narrow->n_methods, 1); i++)
        for (size_t k = 0; k < MAX(narrow->n_paths, 1); k++)
            if (!credential_covers(wide, narrow->n_methods ? narrow->methods[i] : "GET",
                                   narrow->n_paths ? narrow->paths[k] : "/"))
                return FALSE;
    return TRUE;
}

/* Budgets of different periods are counted apart, so neither includes the other. */
static gboolean covers_budget(const Api__Budget *wide, const Api__Budget *narrow)
{
    return !wide || (narrow && narrow->per_ms == wide->per_ms && narrow->tokens <= wide->tokens);
}

gboolean terms_are_included(const Api__Credential *credential, Api__Credential *const *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (sends_alike(list[i], credential) && covers_budget(list[i]->budget, credential->budget) &&
            (!message_differs(list[i], credential) || covers_requests(list[i], credential)))
            return TRUE;
    return FALSE;
}
