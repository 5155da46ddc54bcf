/* What status says of the off-site copy. */
#pragma once

#include "admin/notes.h"
#include "admin/request.h"
#include "offsite/progress.h"

struct offsite_report {
    Pmwal__Offsite message;
    struct offsite_progress progress;
};

/* Sets status->offsite, if there is a copy. The status must have its positions. */
void report_offsite(const struct call *call, Pmwal__Status *status, struct offsite_report *report,
                    struct notes *notes);
