/* Reading a runner's log. */
#pragma once
#include "cli/shell/client.h"
#include "common/base/json.h"

typedef struct EventReader EventReader;

/* The CLI must be connected. */
EventReader *event_reader_new(Cli *cli, const Api__ReadLogRequest *request);
/* The event lasts until the next call. NULL with no error at the end. A stream that breaks is opened again
 * where it stopped, so no event is missed or repeated. */
const Api__Event *event_reader_next(EventReader *reader, GError **error);
void event_reader_free(EventReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EventReader, event_reader_free)

json_t *event_describe(const Api__Event *event);
/* A string in the JSON of a `done` or `system` event, or an empty one. */
const char *event_field(const Api__Event *event, const char *key, Arena *arena);
