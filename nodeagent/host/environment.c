#include "nodeagent/host/environment.h"

#include "nodeagent/wire/frames.h"
#include "nodeagent/wire/launch.h"

#define PLACEHOLDER "torpor-placeholder"

static const char *const usual[] = {
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME=/root",
    "USER=root",
    "LANG=C.UTF-8",
    /* For programs that bring roots of their own. */
    "SSL_CERT_FILE=" SANDBOX_TRUST "/" TRUST_BUNDLE,
    "REQUESTS_CA_BUNDLE=" SANDBOX_TRUST "/" TRUST_BUNDLE,
    "GIT_SSL_CAINFO=" SANDBOX_TRUST "/" TRUST_BUNDLE,
    "NODE_EXTRA_CA_CERTS=" SANDBOX_TRUST "/" TRUST_EXTRA,
    NULL,
};

GStrv environment_of(const Stored__Assignment *assignment, gboolean is_runner_process)
{
    const Api__Template *spec = assignment->spec;
    GStrv variables = g_environ_setenv(g_strdupv((GStrv)usual), "TORPOR_RUNNER", assignment->name, TRUE);
    if (is_runner_process)
        variables = g_environ_setenv(variables, "TORPOR_SOCKET", WIRE_RUNNER_SOCKET, TRUE);
    if (is_runner_process && *spec->code)
        variables = g_environ_setenv(variables, WIRE_CODE_VARIABLE, spec->code, TRUE);
    if (spec->n_credentials)
        variables = g_environ_setenv(variables, "TORPOR_TOKEN_FILE", SANDBOX_TOKEN "/" TOKEN_FILE, TRUE);
    for (size_t i = 0; i < spec->n_credentials; i++)
        if (*spec->credentials[i]->env)
            variables = g_environ_setenv(variables, spec->credentials[i]->env, PLACEHOLDER, TRUE);
    for (size_t i = 0; i < spec->n_env; i++)
        variables = g_environ_setenv(variables, spec->env[i]->key, spec->env[i]->value, TRUE);
    return variables;
}
