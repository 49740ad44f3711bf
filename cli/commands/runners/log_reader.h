/* Reading a runner's log. */
#pragma once
#include "cli/shell/client.h"
#include "common/base/json.h"

typedef struct EventReader EventReader;

/* The CLI must be connected. */
EventReader *event_reader_new(Cli *cli, const Api__ReadLogRequest *request);
/* Returns the next event, which is valid until the next call, or NULL without an error at the end of the
 * log. A broken stream is reopened where it stopped, so no event is missed or repeated. */
const Api__Event *event_reader_next(EventReader *reader, GError **error);
void event_reader_free(EventReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EventReader, event_reader_free)

json_t *event_describe(const Api__Event *event);
/* Returns a string field of the JSON in a `done` or `system` event, or an empty string if there is none. */
const char *event_field(const Api__Event *event, const char *key, Arena *arena);
