/* pmwal settings. */
#include "cli/command.h"
#include "config/conninfo.h"
#include "config/peers.h"
#include "config/sandbox.h"
#include "config/syntax.h"

static json_t *shown_value(const struct setting *setting, const struct settings *settings)
{
    char text[SETTING_TEXT_MAX];
    setting_format(setting, settings, text);
    if (setting->check == peers_check) {
        AUTO_FREE char *harmless = peers_without_secrets(text);
        return json_text(harmless);
    }
    if (setting->check != conninfo_check)
        return json_text(text);
    AUTO_FREE char *harmless = conninfo_without_secrets(text, NULL);
    return json_text(harmless);
}

static int show_settings(const struct invocation *call)
{
    struct error err;
    /* "systemctl reload" runs this in the sandbox. */
    if (!sandbox_check(&call->settings, &err))
        return command_fail(call, &err);
    if (option_given(call, "quiet"))
        return EXIT_OK;
    json_t *all = json_object();
    for (const struct setting *row = setting_table; row->name; row++) {
        json_t *value = shown_value(row, &call->settings);
        if (!call->json)
            syntax_write_line(stdout, row->name, json_string_value(value));
        json_object_set_new(all, row->name, value);
    }
    if (call->json)
        print_json(all);
    else
        json_decref(all);
    return EXIT_OK;
}

const struct command settings_command = {
    .name = "settings",
    .summary = "Check a settings file, and show every value",
    .description = "Reads the settings as `pmwal run` would, includes and defaults too, and prints "
                   "them without their passwords. It asks no daemon, so use it to try an "
                   "edit before a reload. A mistake gives its file and line, and exit code 1.",
    .example = "pmwal settings -c /etc/pmwal/pmwal.conf",
    .takes = TAKES_STORE | TAKES_SETTINGS | TAKES_JSON,
    .options = (const struct command_option[]){{"quiet", 'q', NULL, "Print only mistakes."}, {0}},
    .run = show_settings,
};
