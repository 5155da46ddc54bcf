/* pmwal(1) and docs/commands.md. */
#include "manual.h"

#define LINE_SIZE 256

static void write_option(const struct page *page, const struct command_option *option)
{
    char term[LINE_SIZE];
    char letter[8] = "";
    if (option->letter)
        snprintf(letter, sizeof(letter), "`-%c`, ", option->letter);
    snprintf(term, sizeof(term), "%s`--%s%s%s`", letter, option->name, option->argument ? "=" : "",
             option->argument ? option->argument : "");
    page_item(page, term, option->help);
}

static void write_command(const struct page *page, const struct command *command)
{
    const struct command_option *options[COMMAND_OPTIONS_MAX];
    size_t count = command_options(command, options);
    char line[LINE_SIZE];
    page_subsection(page, command->name);
    snprintf(line, sizeof(line), "`pmwal %s [OPTION]...%s%s`\n%s.", command->name,
             command->operands ? " " : "", command->operands ? command->operands : "",
             command->summary);
    page_text(page, line);
    page_text(page, command->description);
    for (size_t i = 0; i < count; i++)
        if (strcmp(options[i]->name, "help") != 0)
            write_option(page, options[i]);
    page_end_items(page);
    page_code(page, command->example);
}

static void write_ending(const struct page *page)
{
    page_section(page, "Exit codes");
    page_text(page,
              "A command exits 0 on success, 1 on failure, and 2 for a mistake on its "
              "command line. `archive-get` and `check` have codes of their own, given above.");
    page_section(page, "Files");
    page_item(page, "`/etc/pmwal/pmwal.conf`", "The settings of `pmwal.service`.");
    page_item(page, "`/etc/pmwal/NAME.conf`", "The settings of `pmwal@NAME.service`.");
    page_item(page, "`/etc/pmwal/NAME.pgpass`",
              "The primary's password for `NAME.conf`, in libpq's format and with mode 0600. "
              "systemd passes it to the service as a credential, so root may own it.");
    page_item(page, "`/var/lib/pmwal/`", "The usual place for stores.");
    page_end_items(page);
    page_section(page, "Environment");
    page_text(page, "libpq's variables, such as `PGPASSFILE` and `PGSERVICE`, apply to connections "
                    "to the primary and to `--server`. `NO_COLOR` turns colour off. "
                    "`PMWAL_CONFIG_DIR` names another directory than `/etc/pmwal`.");
    if (page->man) {
        page_section(page, "See also");
        page_text(page, "`pmwal.conf`(5), `pg_receivewal`(1), and the manual in "
                        "`/usr/share/doc/pmwal/`.");
    }
}

void write_commands(const struct page *page)
{
    page_title(page, "pmwal", 1, "synchronous WAL receiver and archive for PostgreSQL", "Commands");
    page_code(page, "pmwal COMMAND [OPTION]...\npmwal COMMAND --help\npmwal --version");
    page_text(page,
              "pmwal stands in for a synchronous PostgreSQL replica. `pmwal run` is the daemon: it "
              "streams WAL, makes it durable, acknowledges it, and archives it. The other commands "
              "are its clients.\n"
              "A client finds the store by `-D DIR`, `-c FILE` or `--server CONNINFO`, given after "
              "the command's name, and otherwise through `/etc/pmwal/pmwal.conf`. Except with "
              "`--server`, the commands that only read also work while the daemon is down.");
    for (const struct command *const *row = command_table; *row; row++) {
        char term[LINE_SIZE];
        char summary[LINE_SIZE];
        snprintf(term, sizeof(term), "`%s`", (*row)->name);
        snprintf(summary, sizeof(summary), "%s.", (*row)->summary);
        page_item(page, term, summary);
    }
    page_end_items(page);
    page_section(page, "Reference");
    for (const struct command *const *row = command_table; *row; row++)
        write_command(page, *row);
    write_ending(page);
}
