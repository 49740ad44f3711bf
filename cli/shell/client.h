/* Calls of the public API. The first one reads the config and connects. Results last as long as the CLI. */
#pragma once
#include "cli/shell/command.h"
#include "torpor/v1/api.pb-c.h"

/* Where `torpor local` and `torpor cluster` keep their files by default. The CLI looks there last, in this
 * order. */
#define LOCAL_DEFAULT_DIR "/var/lib/torpor/local"
#define SYSTEM_CONFIG_DIR "/etc/torpor"
#define CLIENT_CONFIG_FILE "client.yaml"

gboolean client_connect(Cli *cli, GError **error);

/* For a request that is safe to repeat: it goes to each scheduler in turn while they are unavailable. */
void *client_call(Cli *cli, const char *method, const void *request, GError **error);

/* The same for each page of a list. Returns the messages in the field `items` of them all. */
GPtrArray *client_list(Cli *cli, const char *method, void *request, const char *items, GError **error);

/* For code that serves several types of message: the field of that name, which must exist, and its value. */
const ProtobufCFieldDescriptor *client_field(const void *message, const char *name);
#define CLIENT_MEMBER(type, message, name) G_STRUCT_MEMBER(type, message, client_field(message, name)->offset)

/* The first response of a call, which must have one. */
void *client_receive(const Cli *cli, RpcCall *call, GError **error);

/* The option --key, or else a new key: with it, a call can be repeated. */
char *client_key(const Cli *cli);

/* For streams. Decides whether an attempt that set `error` is to be repeated; if so, it clears the error and
 * pauses. A zeroed Retry is ready for use. */
typedef struct {
    int64_t patience_ms; /* Zero for the default. */
    int64_t deadline, delay_ms;
} Retry;
#define FOLLOW_PATIENCE_MS 120000 /* A follower that has been served waits for a scheduler to return. */
gboolean client_retry(Retry *retry, GError **error);

/* A stream that goes on from a cursor in its request, on any scheduler. */
typedef struct {
    const char *method;
    const void *request;
    int64_t *cursor;
    gboolean follows;
    void (*take)(void *arg, const void *response, int64_t *cursor);
    void *arg;
} Reading;
/* The client must be connected. */
gboolean client_read(const Cli *cli, const Reading *reading, GError **error);
