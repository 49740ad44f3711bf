/* A command of the CLI, and one invocation of it. */
#pragma once
#include "common/rpc/rpc.h"

#define EXIT_USAGE 2

typedef struct Cli Cli;

typedef struct {
    const char *name;
    const char *value; /* What the help calls its value; NULL for a flag. */
    const char *help;
    char letter;
    /* Otherwise an empty value is refused: it often comes from a shell variable that is not set, and would
     * mean the default or everything. */
    gboolean may_be_empty;
    /* If set, this supplies the value when the command line has none. It yields, and may return an empty
     * string. */
    char *(*find_default)(Cli *cli, GError **error);
} Option;

typedef struct {
    const char *name; /* One word, or two. */
    const char *operands;
    size_t least, most; /* The allowed number of operands. */
    const char *summary;
    gboolean (*run)(Cli *cli, GError **error);
    const Option *options; /* Ends with an empty option. May be NULL. */
    int failure_status;    /* The exit status after a failure. Zero for the usual ones. */
} Command;

#define OPTIONS(...) ((const Option[]){ __VA_ARGS__, { NULL } })

/* The options that every command takes. */
extern const Option cli_common_options[];

struct Cli {
    Arena *arena;
    const Command *command;
    char **operands;
    size_t operand_count;
    GStrv *values; /* The values of each option, by its position in the command. */
    gboolean *flags;
    char *config_path;
    gboolean json;
    RpcChannel *channel;
    size_t endpoint_count; /* The number of schedulers in the config. */
    int status;            /* The exit status if the command succeeds. */
};

/* `groups` ends with NULL, and each group with an empty command. For --help and --version, it prints and
 * exits. */
gboolean cli_parse(Cli *cli, const Command *const *groups, char **argv, GError **error);
/* Yields. Gives a value to each option that has a `find_default` and is not on the command line. */
gboolean cli_find_defaults(Cli *cli, GError **error);
/* Returns whether `argv` names a command in `groups`. */
gboolean cli_names_command(const Command *const *groups, char **argv);

/* Returns the last value of an option, or an empty string. */
char *cli_option(const Cli *cli, const char *name);
/* Returns all values of an option, as a list that ends with NULL. The list itself is never NULL. */
char *const *cli_options(const Cli *cli, const char *name);
gboolean cli_flag(const Cli *cli, const char *name);
/* Splits `text`, which is one value of the option `name`, as KEY=VALUE. */
gboolean cli_pair(const Cli *cli, const char *name, const char *text, char **key, char **value,
                  GError **error);
/* cli_number(), cli_duration() and cli_time() leave their result unchanged if the option is not given. */
gboolean cli_number(const Cli *cli, const char *name, uint64_t least, uint64_t most, uint64_t *number,
                    GError **error);
gboolean cli_duration(const Cli *cli, const char *name, uint64_t *ms, GError **error);
/* Like cli_duration(), for a setting in which zero would mean the default or no limit. It refuses zero. */
gboolean cli_positive_duration(const Cli *cli, const char *name, uint64_t *ms, GError **error);
gboolean cli_time(const Cli *cli, const char *name, int64_t *time_us, GError **error);
/* Parses a numeric id. `what` names the kind of thing, such as "snapshot", for the error message. */
gboolean cli_id(const char *text, const char *what, uint64_t *id, GError **error);
