#include "admin/frames.h"

#include "util/base.h"

static const struct {
    Pmwal__Outcome__Code code;
    enum error_kind kind;
} codes[] = {
    {PMWAL__OUTCOME__CODE__ABSENT, ERROR_ABSENT},
    {PMWAL__OUTCOME__CODE__GAP, ERROR_GAP},
    {PMWAL__OUTCOME__CODE__DAMAGE, ERROR_DAMAGE},
    {PMWAL__OUTCOME__CODE__CONFLICT, ERROR_CONFLICT},
};

Pmwal__Outcome outcome_from_error(const struct error *err)
{
    Pmwal__Outcome outcome = PMWAL__OUTCOME__INIT;
    if (!err)
        return outcome;
    outcome.code = PMWAL__OUTCOME__CODE__FAILED;
    outcome.message = (char *)err->message;
    outcome.hint = (char *)err->hint;
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (codes[i].kind == err->kind)
            outcome.code = codes[i].code;
    return outcome;
}

bool outcome_to_error(const Pmwal__Outcome *outcome, struct error *err)
{
    if (outcome->code == PMWAL__OUTCOME__CODE__OK)
        return true;
    fail(err, "%s", outcome->message);
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (codes[i].code == outcome->code)
            err->kind = codes[i].kind;
    return with_hint(err, "%s", outcome->hint);
}
