/* set-aside: the operator says that a pushed timeline is not the primary's. */
#include "admin/handlers.h"
#include "base/log.h"
#include "store/rivals.h"

bool handle_set_aside(const struct call *call, struct error *err)
{
    const Pmwal__SetAside *order = call->request->set_aside;
    struct set_aside_result result;
    if (!store_set_aside_rival(call->store, order->timeline, order->dry_run, &result, err))
        return false;
    if (call->daemon && !order->dry_run)
        log_message(LEVEL_WARNING, "set aside %zu files of timeline %u and later", result.files,
                    order->timeline);
    Pmwal__SetAside done = PMWAL__SET_ASIDE__INIT;
    done.timeline = order->timeline;
    done.dry_run = order->dry_run;
    done.files = result.files;
    done.kept_timeline = result.timeline;
    return call_reply(call, REPLY(SET_ASIDE, set_aside, &done), err);
}
