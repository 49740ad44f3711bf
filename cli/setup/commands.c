#include "cli/setup/commands.h"

const Command setup_commands[] = {
    { NULL },
};
