#include "quorum/promise.h"

const struct promise *promise_in_force(const struct control *control)
{
    const struct promise *promise = &control->promise;
    return promise->timeline != 0 && promise->timeline <= control->fenced_timeline ? promise : NULL;
}

void fence_raise(struct control *control, uint32_t timeline)
{
    if (!promise_in_force(control))
        control->promise = (struct promise){0};
    control->fenced_timeline = max_u64(control->fenced_timeline, timeline);
    if (control->promise.timeline != 0)
        control->promise.fenced_before = max_u64(control->promise.fenced_before, timeline);
}

void fence_lift(struct control *control)
{
    control->fenced_timeline = 0;
    control->promise = (struct promise){0};
}

bool promise_explain_refusal(const char *address, struct error *err)
{
    return fail_as(err, ERROR_CONFLICT, "it has agreed to the promotion of %s",
                   *address ? address : "another standby");
}

bool promise_make(struct control *control, const struct promise *wanted, uint32_t joined,
                  bool promoted, struct error *err)
{
    const struct promise *made = promise_in_force(control);
    uint32_t timeline = wanted->timeline;
    if (joined > timeline + promoted || control->fenced_timeline > timeline)
        return fail_as(err, ERROR_CONFLICT, "it has met a later timeline than %u", timeline);
    if (!made || made->timeline < timeline) {
        uint32_t promised_before = made ? made->timeline : 0;
        control->promise = *wanted;
        control->promise.promised_before = promised_before;
        control->promise.fenced_before = control->fenced_timeline;
        control->fenced_timeline = timeline;
        return true;
    }
    if (strcmp(made->candidate, wanted->candidate) != 0)
        return promise_explain_refusal(made->address, err);
    /* Either attempt may now promote the candidate, so neither may withdraw. */
    if (made->attempt != wanted->attempt)
        control->promise.attempt = 0;
    return true;
}

void promise_withdraw(struct control *control, uint64_t attempt)
{
    const struct promise *made = promise_in_force(control);
    if (!made || attempt == 0 || made->attempt != attempt)
        return;
    control->fenced_timeline = made->fenced_before;
    /* The promise that this one replaced must still bar every other candidate. */
    control->promise = (struct promise){.timeline = made->promised_before};
}
