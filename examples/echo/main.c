/* A runner in C. It answers each input with the same bytes, and keeps the count of its answers as its state.
 *
 *     torpor code push echo build/examples/echo
 *     torpor template apply examples/echo/template.yaml
 */
#include <err.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

static int connect_to_torpor(void)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    const char *path = getenv("TORPOR_SOCKET");
    if (!path)
        errx(EXIT_FAILURE, "TORPOR_SOCKET is not set: this program runs as a runner's command");
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        err(EXIT_FAILURE, "connect to %s", path);
    return fd;
}

static void say(FILE *out, json_t *line)
{
    if (json_dumpf(line, out, JSON_COMPACT) < 0 || fputc('\n', out) < 0 || fflush(out) < 0)
        err(EXIT_FAILURE, "write to Torpor");
    json_decref(line);
}

/* The acknowledgement, the answer and the new state are committed together or not at all. */
static json_t *answer(const json_t *input, long long count)
{
    return json_pack("{ss sO s[{ss sO* sO*} {ss so}]}", "type", "commit", "ack",
                     json_object_get(input, "input"), "events", "kind", "output", "data",
                     json_object_get(input, "data"), "data_b64", json_object_get(input, "data_b64"), "kind",
                     "checkpoint", "data", json_sprintf("%lld", count));
}

static void handle(const json_t *line, FILE *out, long long *count)
{
    const char *type = json_string_value(json_object_get(line, "type"));
    if (!type)
        errx(EXIT_FAILURE, "a line has no type");
    if (strcmp(type, "replay") == 0)
        *count = strtoll(json_string_value(json_object_get(line, "data")), NULL, 10);
    else if (strcmp(type, "live") == 0)
        say(out, json_pack("{ss}", "type", "ready"));
    else if (strcmp(type, "input") == 0)
        say(out, answer(line, ++*count));
    else if (strcmp(type, "suspend") == 0) /* Every commit has the whole state, so nothing is left to save. */
        say(out, json_pack("{ss}", "type", "suspended"));
}

int main(void)
{
    int fd = connect_to_torpor();
    FILE *in = fdopen(fd, "r"), *out = fdopen(fd, "w");
    if (!in || !out)
        err(EXIT_FAILURE, "fdopen");
    long long count = 0;
    char *text = NULL;
    for (size_t room = 0; getline(&text, &room, in) > 0;) {
        json_t *line = json_loads(text, 0, NULL);
        handle(line, out, &count);
        json_decref(line);
    }
    free(text);
    return EXIT_SUCCESS;
}
