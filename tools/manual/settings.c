/* pmwal.conf(5), docs/settings.md and conf/pmwal.conf. */
#include "manual.h"

#define SAMPLE_WIDTH 96
#define SAMPLE_STORE "/var/lib/pmwal/main"

static const char *const change_notes[] = {
    [CHANGE_ON_RELOAD] = "A reload applies a change.",
    [CHANGE_ON_RECONNECT] = "After a reload, a change applies to the next connection.",
    [CHANGE_ON_RESTART] = "A change needs a restart.",
};

static void write_setting(const struct page *page, const struct setting *setting)
{
    char unit[64] = "";
    char facts[256];
    if (setting->unit)
        snprintf(unit, sizeof(unit), " A bare number is in `%s`.", setting->unit);
    snprintf(facts, sizeof(facts), "Default: `%s`.%s %s",
             setting->initial && setting->initial[0] ? setting->initial : "''", unit,
             change_notes[setting->change]);
    page_subsection(page, setting->name);
    page_text(page, setting->help);
    page_text(page, facts);
}

void write_settings(const struct page *page)
{
    page_title(page, "pmwal.conf", 5, "settings of pmwal", "Settings");
    page_text(page, "pmwal reads the file that `-c` names or, given neither `-c` nor `-D`, "
                    "`/etc/pmwal/pmwal.conf`. Options of `pmwal run` override the file. The syntax "
                    "is that of `postgresql.conf`, in UTF-8:");
    page_code(page, "archive_dir = '" SAMPLE_STORE "'   # a comment\n"
                    "primary_conninfo = 'host=db1 user=pmwal'\n"
                    "ring_size = 1GB\n"
                    "include_if_exists 'local.conf'");
    page_text(page,
              "Names and units may be in any letter case, and the `=` is optional. A value with "
              "spaces or `#` stands in single quotes; inside them, write a quote as `''` and a "
              "backslash as `\\\\`. The last value of a setting counts. `include`, "
              "`include_if_exists` and `include_dir` read other files. A relative path starts from "
              "the directory of the file that holds it.\n"
              "Sizes take the units `B`, `kB`, `MB`, `GB` and `TB`, in powers of 1024. Times take "
              "`us`, `ms`, `s`, `min`, `h` and `d`.\n"
              "`pmwal settings` checks a file. SIGHUP, or `systemctl reload pmwal`, applies it "
              "without interrupting commits. If it has a mistake, the daemon keeps all its old "
              "settings, and `pmwal status` shows the file and line. The other commands refuse "
              "such a file, `archive-push` and `archive-get` included, so fix it at once.");
    for (const struct setting *row = setting_table; row->name; row++) {
        if (row->section)
            page_section(page, row->section);
        write_setting(page, row);
    }
    if (page->man) {
        page_section(page, "See also");
        page_text(page, "`pmwal`(1)");
    }
}

void write_sample_settings(const struct page *page)
{
    fputs("# pmwal's settings, in the syntax of postgresql.conf. See \"man pmwal.conf\".\n"
          "# A line that is commented out shows the default. Check an edit with \"pmwal "
          "settings\",\n# and apply it with \"systemctl reload pmwal\".\n",
          page->out);
    for (const struct setting *row = setting_table; row->name; row++) {
        const char *initial = row->initial ? row->initial : "";
        const char *quote = row->type == SETTING_TEXT || row->type == SETTING_PATH ? "'" : "";
        if (row->section)
            fprintf(page->out, "\n\n# ---- %s ----\n", row->section);
        fputc('\n', page->out);
        print_wrapped(page->out, row->help, "# ", 0, SAMPLE_WIDTH);
        if (row->change != CHANGE_ON_RELOAD)
            print_wrapped(page->out, change_notes[row->change], "# ", 0, SAMPLE_WIDTH);
        if (row->offset == offsetof(struct settings, archive_dir))
            fputs("archive_dir = '" SAMPLE_STORE "'\n", page->out);
        else
            fprintf(page->out, "#%s = %s%s%s\n", row->name, quote, initial, quote);
    }
}
