/* The table of commands, and the frame that runs one. */
#pragma once

#include "cli/command.h"

/* In the manual's order, and ended by NULL. */
extern const struct command *const command_table[];

#define COMMAND_OPTIONS_MAX 40

/* Lists all of a command's options, the shared ones included, and returns their number. */
size_t command_options(const struct command *command,
                       const struct command_option *options[static COMMAND_OPTIONS_MAX]);

/* Parses the arguments that follow argv[0], loads the settings, and runs the command. */
int command_invoke(const struct command *command, int argc, char **argv);

void print_overview(FILE *out);
void print_command_help(FILE *out, const struct command *command);
/* Fills lines up to the width, each starting with the indent. The first continues a line that
 * already has `column` characters. */
void print_wrapped(FILE *out, const char *text, const char *indent, size_t column, size_t width);
