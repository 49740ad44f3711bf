#include "cli/shell/client.h"

#include "common/base/text.h"
#include "common/config/check.h"
#include "common/config/yaml.h"
#include "torpor/config/v1/config.pb-c.h"

#define TIMEOUT_MS 5000
#define STABLE_MS 1000
#define LONGEST_PAUSE_MS 500

static const char *find_config(const Cli *cli, GError **error)
{
    const char *named = cli->config_path ? cli->config_path : g_getenv("TORPOR_CONFIG");
    if (named && *named)
        return named;
    const char *own = arena_printf(cli->arena, "%s/torpor/" CLIENT_CONFIG_FILE, g_get_user_config_dir());
    const char *local = LOCAL_DEFAULT_DIR "/" CLIENT_CONFIG_FILE;
    if (g_file_test(own, G_FILE_TEST_EXISTS))
        return own;
    if (g_file_test(local, G_FILE_TEST_EXISTS))
        return local;
    if (g_file_test(SYSTEM_CONFIG_DIR "/" CLIENT_CONFIG_FILE, G_FILE_TEST_EXISTS))
        return SYSTEM_CONFIG_DIR "/" CLIENT_CONFIG_FILE;
    error_set(error, ERR_PRECONDITION,
              "there is no config: pass --config, set TORPOR_CONFIG, write %s, or start a cluster with "
              "`sudo torpor local up`",
              own);
    return NULL;
}

static gboolean check_config(const Config__Client *config, GError **error)
{
    if (!config->n_endpoints || !*config->token)
        return fail(error, ERR_INVALID, "%s is missing", config->n_endpoints ? "token" : "endpoints");
    for (const char *at = config->token; *at; at++)
        if (!g_ascii_isgraph(*at))
            return fail(error, ERR_INVALID, "token has a space, or a character that is not ASCII");
    return config_check_addresses("endpoints", config->endpoints, config->n_endpoints, error);
}

gboolean client_connect(Cli *cli, GError **error)
{
    if (cli->channel)
        return TRUE;
    RpcTls tls;
    const char *path = find_config(cli, error);
    const Config__Client *config =
        path ? yaml_read(cli->arena, &config__client__descriptor, path, error) : NULL;
    if (!config)
        return FALSE;
    if (!check_config(config, error) ||
        !(rpc_tls_load(&tls, cli->arena, config->ca_file, "", "", error) || fail_in(error, "ca_file: ")))
        return yaml_blame(&config__client__descriptor, path, error);
    cli->endpoint_count = config->n_endpoints;
    cli->channel = rpc_channel_new(&(RpcChannelOptions){ .service = &api__torpor__descriptor,
                                                         .endpoints = config->endpoints,
                                                         .endpoint_count = config->n_endpoints,
                                                         .tls = &tls,
                                                         .token = config->token });
    return TRUE;
}

gboolean client_retry(Retry *retry, GError **error)
{
    if (!error_is(*error, ERR_UNAVAILABLE))
        return FALSE;
    if (!retry->deadline)
        *retry = (Retry){ .deadline = deadline_in(retry->timeout_ms ? retry->timeout_ms : TIMEOUT_MS),
                          .delay_ms = 10 };
    if (deadline_passed(retry->deadline) || !coro_back_off(&retry->delay_ms, LONGEST_PAUSE_MS))
        return FALSE;
    g_clear_error(error);
    return TRUE;
}

void *client_call(Cli *cli, const char *method, const void *request, GError **error)
{
    if (!client_connect(cli, error))
        return NULL;
    Retry retry = { 0 };
    void *response = NULL;
    do
        response = rpc_call(cli->channel, method, request, 0, cli->arena, error);
    while (client_retry(&retry, error));
    return response;
}

const ProtobufCFieldDescriptor *client_field(const void *message, const char *name)
{
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(
        ((const ProtobufCMessage *)message)->descriptor, name);
    g_assert(field);
    return field;
}

GPtrArray *client_list(Cli *cli, const char *method, void *request, const char *items, GError **error)
{
    g_autoptr(GPtrArray) all = g_ptr_array_new();
    char **token = &CLIENT_MEMBER(char *, request, "page_token");
    do {
        void *page = client_call(cli, method, request, error);
        if (!page)
            return NULL;
        const ProtobufCFieldDescriptor *field = client_field(page, items);
        for (size_t i = 0; i < G_STRUCT_MEMBER(size_t, page, field->quantifier_offset); i++)
            g_ptr_array_add(all, G_STRUCT_MEMBER(void **, page, field->offset)[i]);
        *token = CLIENT_MEMBER(char *, page, "next_page_token");
    } while (**token);
    return g_steal_pointer(&all);
}

void *client_receive(const Cli *cli, RpcCall *call, GError **error)
{
    void *response = rpc_receive(call, cli->arena, error);
    if (!response && !*error)
        error_set(error, ERR_INTERNAL, "the call has ended with no response");
    return response;
}

gboolean client_send(RpcCall *call, const void *request)
{
    g_autoptr(GError) ignored = NULL;
    return rpc_send(call, request, &ignored);
}

static void read_once(const Cli *cli, const ResumableStream *reading, GError **error)
{
    g_autoptr(RpcCall) call = rpc_open(cli->channel, reading->method, reading->request, 0);
    for (;;) {
        g_autoptr(Arena) arena = arena_new();
        const void *response = rpc_receive(call, arena, error);
        if (!response)
            return;
        reading->take(reading->arg, response, reading->cursor);
    }
}

gboolean client_read(const Cli *cli, const ResumableStream *reading, GError **error)
{
    Retry retry = { 0 };
    do {
        int64_t stable_at = deadline_in(STABLE_MS), cursor = *reading->cursor;
        read_once(cli, reading, error);
        if (reading->follows && (*reading->cursor != cursor || deadline_passed(stable_at)))
            retry = (Retry){ .timeout_ms = FOLLOW_RETRY_MS };
    } while (client_retry(&retry, error));
    return !*error;
}

char *client_key(const Cli *cli)
{
    return *cli_option(cli, "key") ? cli_option(cli, "key") : arena_take(cli->arena, g_uuid_string_random());
}
