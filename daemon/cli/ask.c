#include "cli/ask.h"

#include "base/message_json.h"

int ask_and_keep(const struct invocation *call, const Pmwal__Request *request,
                 Pmwal__Reply__KindCase kind, void (*show)(const Pmwal__Reply *reply),
                 Pmwal__Reply **reply)
{
    AUTO_CLIENT struct client client = client_for(call->server, &call->settings);
    struct error err;
    if (!client_ask(&client, request, kind, reply, &err))
        return command_fail(call, &err);
    if (!call->json) {
        show(*reply);
        return EXIT_OK;
    }
    json_auto_t *wrapped = message_to_json(&(*reply)->base);
    if (!wrapped)
        return command_fail(call, &(struct error){.message = "out of memory"});
    print_json(json_incref(json_object_iter_value(json_object_iter(wrapped))));
    return EXIT_OK;
}

int ask_and_show(const struct invocation *call, const Pmwal__Request *request,
                 Pmwal__Reply__KindCase kind, void (*show)(const Pmwal__Reply *reply))
{
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    return ask_and_keep(call, request, kind, show, &reply);
}
