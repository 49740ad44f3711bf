#include "cli/shell/completion.h"

/* In the script's table, an option that takes a value ends in "=". Where the script offers nothing, bash
 * offers file names. */
static const char logic[] =
    "    )\n"
    "    local command='' options=$common offers='' word name index\n"
    "    for ((index = 1; index < COMP_CWORD; index++)); do\n"
    "        word=${COMP_WORDS[index]}\n"
    "        if [[ $word == -- ]]; then\n"
    "            return\n"
    "        elif [[ $word == -* && \"$options \" == *\" $word= \"* ]]; then\n"
    "            [[ ${COMP_WORDS[++index]} == = ]] && ((index++))\n"
    "            ((index < COMP_CWORD)) || return 0\n"
    "        elif [[ $word != -* ]]; then\n"
    "            command+=\"$word \"\n"
    "            [[ ${commands[$command]+known} ]] && options=\"$common --help${commands[$command]}\"\n"
    "        fi\n"
    "    done\n"
    "    if [[ $2 == -* ]]; then\n"
    "        offers=${options//=/}\n"
    "    else\n"
    "        for name in \"${!commands[@]}\"; do\n"
    "            [[ $name == \"$command\"* ]] && name=${name#\"$command\"} && offers+=\" ${name%% *}\"\n"
    "        done\n"
    "    fi\n"
    "    mapfile -t COMPREPLY < <(compgen -W \"$offers\" -- \"$2\" | sort -u)\n"
    "}\n"
    "complete -o default -F _torpor torpor\n";

static void append_options(GString *script, const Option *options)
{
    g_string_append_c(script, '\'');
    for (const Option *option = options; option && option->name; option++)
        g_string_append_printf(script, " --%s%s", option->name, option->value ? "=" : "");
    g_string_append(script, "'\n");
}

char *completion_format(const Command *const *groups)
{
    GString *script = g_string_new("# shellcheck shell=bash\n_torpor() {\n    local common=");
    append_options(script, cli_common_options);
    g_string_append(script, "    local -A commands=(\n");
    for (; *groups; groups++) {
        for (const Command *command = *groups; command->name; command++) {
            g_string_append_printf(script, "        ['%s ']=", command->name);
            append_options(script, command->options);
        }
    }
    return g_string_free(g_string_append(script, logic), FALSE);
}
