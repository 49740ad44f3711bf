/* The runner process of `mode: per_input`. It has become the runner's user, and nothing trusts it. */
#pragma once

/* `run` is called in a child for each input, and does not return. */
_Noreturn void per_input_serve(void (*run)(char **arguments), char **arguments);
