/* Calls the public API. The first call reads the config and connects. Results are in the CLI's arena. */
#pragma once
#include "cli/shell/command.h"
#include "torpor/v1/api.pb-c.h"

/* Where `torpor local` and `torpor cluster` keep their files by default. These are the last places in
 * which the CLI looks for its config, in this order. */
#define LOCAL_DEFAULT_DIR "/var/lib/torpor/local"
#define SYSTEM_CONFIG_DIR "/etc/torpor"
#define CLIENT_CONFIG_FILE "client.yaml"

gboolean client_connect(Cli *cli, GError **error);

/* Makes a call that is safe to repeat. While schedulers are unavailable, it tries each in turn. */
void *client_call(Cli *cli, const char *method, const void *request, GError **error);

/* Calls a list method once for each page. Returns the messages in the field `items` of all pages. */
GPtrArray *client_list(Cli *cli, const char *method, void *request, const char *items, GError **error);

/* For code that handles several types of message: returns the field of that name, which must exist.
 * CLIENT_MEMBER() gives its value. */
const ProtobufCFieldDescriptor *client_field(const void *message, const char *name);
#define CLIENT_MEMBER(type, message, name) G_STRUCT_MEMBER(type, message, client_field(message, name)->offset)

/* Returns the first response of a call, and fails if there is none. */
void *client_receive(const Cli *cli, RpcCall *call, GError **error);
/* Sends one request of a streaming call. Returns FALSE if the call has ended; the next receive reports why.
 */
gboolean client_send(RpcCall *call, const void *request);

/* Returns the idempotency key that makes a call safe to repeat: the value of --key, or else a random one. */
char *client_key(const Cli *cli);

/* The state of a retry loop. A zeroed Retry is ready for use. */
typedef struct {
    int64_t timeout_ms; /* How long to keep retrying. Zero for the default. */
    int64_t deadline, delay_ms;
} Retry;
/* How long a command with --follow waits for a scheduler to come back. */
#define FOLLOW_RETRY_MS 120000
/* Call this after an attempt, with the error that the attempt may have set. If the attempt should be
 * repeated, it pauses, clears the error and returns TRUE. Otherwise it leaves the error as it is. */
gboolean client_retry(Retry *retry, GError **error);

/* A streaming call that can resume on any scheduler, from a cursor in its request. */
typedef struct {
    const char *method;
    const void *request;
    int64_t *cursor;
    gboolean follows;
    void (*take)(void *arg, const void *response, int64_t *cursor);
    void *arg;
} ResumableStream;
/* Reads the stream to its end, and resumes it when it breaks. The client must be connected. */
gboolean client_read(const Cli *cli, const ResumableStream *reading, GError **error);
