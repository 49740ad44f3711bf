/* The lines of the runner protocol, as pure functions. docs/runners.md is the specification. */
#pragma once
#include "common/base/message.h"
#include "torpor/cluster/v1/cluster.pb-c.h"

/* A longer `error` of a commit is cut. */
#define PROTOCOL_ERROR_BYTES 4096

typedef enum {
    LINE_IGNORED,
    LINE_READY,
    LINE_COMMIT,
    LINE_SUSPENDED,
    LINE_HOLD,
    LINE_RELEASE,
} LineType;

typedef struct {
    LineType type;
    uint64_t ack; /* Or zero. */
    char *error;  /* Why the acknowledged input has failed, or NULL. */
    Api__Event **events;
    size_t n_events;
    gboolean sync_disk;
    gboolean has_exit; /* Only from `mode: per_input`. */
    uint32_t exit_status;
} Line;

/* `text` is without its newline. ERR_INVALID says what is wrong with it. */
gboolean protocol_parse(Binary text, Line *line, Arena *arena, GError **error);

/* Each appends one line. */
void protocol_replay(GString *out, const Api__Event *event);
void protocol_live(GString *out, const Cluster__Live *live);
void protocol_input(GString *out, uint64_t input, Binary data);
void protocol_cancel(GString *out, uint64_t input);
void protocol_committed(GString *out, uint64_t seq);
void protocol_suspend(GString *out);
void protocol_error(GString *out, const char *message);
