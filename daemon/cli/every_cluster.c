#include "cli/every_cluster.h"

#include "base/message_json.h"
#include "base/text.h"
#include "cli/overview.h"
#include "cli/status_text.h"
#include "client/status.h"
#include "server/socket_link.h"

/* Gives no reply for a file that names no store, as one that others include. */
static bool ask_cluster(const char *file, Pmwal__Reply **reply, struct error *err)
{
    struct settings settings;
    bool loaded = settings_load(&(struct settings_source){file}, &settings, err);
    if (!settings.archive_dir[0])
        return loaded;
    /* A running daemon is not affected by a mistake in its file. */
    if (!socket_link_follow(&settings) && !loaded)
        return false;
    AUTO_CLIENT struct client client = client_for(NULL, &settings);
    client.timeout = OVERVIEW_TIMEOUT;
    return client_status(&client, reply, err) && loaded;
}

int status_of_every_cluster(const struct invocation *call)
{
    AUTO_ARRAY struct cluster_names names = {0};
    json_auto_t *entries = json_array();
    struct error err;
    int code = EXIT_OK;
    if (!clusters_list(&names, &err))
        return command_fail(call, &err);
    FOR_EACH (name, &names) {
        struct path file = cluster_file(name->text, "conf");
        AUTO_REPLY Pmwal__Reply *reply = NULL;
        bool sound = ask_cluster(file.text, &reply, &err);
        const Pmwal__Status *status =
            reply && reply->kind_case == PMWAL__REPLY__KIND_STATUS ? reply->status : NULL;
        if (sound && !status)
            continue;
        if (!call->json) {
            fputs(json_array_size(entries) > 0 ? "\n" : "", stdout);
            say("== %s (%s) ==", name->text, file.text);
            if (status)
                print_status((struct sample){status}, (struct sample){0});
        }
        json_array_append_new(entries, json_pack("{so so so so?}", "name", json_text(name->text),
                                                 "config", json_text(file.text), "error",
                                                 json_text(sound ? NULL : err.message), "status",
                                                 status ? message_to_json(&status->base) : NULL));
        if (!sound)
            code = command_fail(call, &err);
    }
    if (json_array_size(entries) == 0) {
        fail(&err, "no settings file in \"%s\" names a store", settings_directory());
        error_set_hint(&err, "Run \"pmwal setup\", or name a store with -D in place of --all.");
        return command_fail(call, &err);
    }
    if (call->json)
        print_json(json_pack("{sO}", "clusters", entries));
    return code;
}
