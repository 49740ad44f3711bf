#include "cli/commands/commands.h"

const Command access_commands[] = {
    { NULL },
};
