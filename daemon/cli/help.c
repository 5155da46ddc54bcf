#include "cli/commands.h"

#define HELP_WIDTH 80
#define OPTION_INDENT "                               "

void print_wrapped(FILE *out, const char *text, const char *indent, size_t column, size_t width)
{
    size_t margin = strlen(indent);
    column += (size_t)fprintf(out, "%s", indent + min_u64(column, margin));
    while (*text) {
        size_t length = strcspn(text, " \n");
        if (column > margin && column + 1 + length > width)
            column = (size_t)fprintf(out, "\n%s", indent) - 1;
        if (column > margin)
            column += (size_t)fprintf(out, " ");
        for (; length > 0; length--, text++)
            if (*text != '`')
                column += (size_t)fprintf(out, "%c", *text);
        if (*text == '\n') {
            fprintf(out, "\n%.*s\n%s", (int)strcspn(indent, " "), indent, indent);
            column = margin;
        }
        text += *text != '\0';
    }
    fputc('\n', out);
}

void print_overview(FILE *out)
{
    fputs("pmwal keeps every committed PostgreSQL transaction safe, in place of a\n"
          "synchronous replica.\n\n"
          "Usage:\n  pmwal COMMAND [OPTION]...\n  pmwal --version\n\nCommands:\n",
          out);
    for (const struct command *const *row = command_table; *row; row++) {
        int column = fprintf(out, "  %s", (*row)->name);
        print_wrapped(out, (*row)->summary, "                   ", (size_t)column, HELP_WIDTH);
    }
    fputs("\nExample:\n  pmwal run -D /var/lib/pmwal/main -d 'host=db1 user=pmwal'\n\n"
          "\"pmwal COMMAND --help\" describes a command, and \"man pmwal.conf\" the settings.\n",
          out);
}

static void print_option(FILE *out, const struct command_option *option)
{
    int column = option->letter ? fprintf(out, "  -%c, ", option->letter) : fprintf(out, "      ");
    column += fprintf(out, "--%s", option->name);
    if (option->argument)
        column += fprintf(out, "=%s", option->argument);
    if ((size_t)column + 2 > strlen(OPTION_INDENT)) {
        fputc('\n', out);
        column = 0;
    }
    print_wrapped(out, option->help, OPTION_INDENT, (size_t)column, HELP_WIDTH);
}

void print_command_help(FILE *out, const struct command *command)
{
    fprintf(out, "%s.\n\nUsage:\n  pmwal %s [OPTION]...%s%s\n\n", command->summary, command->name,
            command->operands ? " " : "", command->operands ? command->operands : "");
    print_wrapped(out, command->description, "", 0, HELP_WIDTH);
    fputs("\nOptions:\n", out);
    const struct command_option *options[COMMAND_OPTIONS_MAX];
    size_t count = command_options(command, options);
    for (size_t i = 0; i < count; i++)
        print_option(out, options[i]);
    fputs("\nExample:\n", out);
    for (const char *line = command->example; *line;) {
        size_t length = strcspn(line, "\n");
        fprintf(out, "  %.*s\n", (int)length, line);
        line += length + (line[length] != '\0');
    }
}
