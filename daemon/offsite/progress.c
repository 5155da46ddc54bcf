#include "offsite/progress.h"

#include "backup/message_file.h"

#define MAGIC "pmwaloff"

static struct path record_path(const char *archive_dir)
{
    return path_format("%s/pmwal/offsite", archive_dir);
}

struct offsite_progress progress_at_start(const char *remote)
{
    struct offsite_progress progress = {.sent.awaited = remote[0] != '\0'};
    snprintf(progress.remote, sizeof(progress.remote), "%s", remote);
    return progress;
}

bool progress_write(const char *archive_dir, const struct offsite_progress *progress,
                    Pmwal__OffsiteHead *head, struct error *err)
{
    Pmwal__OffsiteRecord record = PMWAL__OFFSITE_RECORD__INIT;
    record.remote = (char *)progress->remote;
    record.head = head;
    record.sent_lsn = progress->sent.lsn;
    record.sent_time = progress->sent.time;
    record.waiting_backups = progress->waiting_backups;
    record.new_backups_lsn = progress->new_backups;
    return message_file_write(record_path(archive_dir).text, MAGIC, &record.base, err);
}

bool progress_read(const struct settings *settings, struct offsite_progress *progress,
                   Pmwal__OffsiteHead **head, struct error *err)
{
    struct path path = record_path(settings->archive_dir);
    AUTO_MESSAGE ProtobufCMessage *message = NULL;
    *progress = progress_at_start(settings->offsite);
    if (!message_file_read(path.text, MAGIC, &pmwal__offsite_record__descriptor, &message, err))
        return err->kind == ERROR_ABSENT ||
               with_hint(err, "The daemon writes it anew as it starts.");
    Pmwal__OffsiteRecord *record = (void *)message;
    if (settings->offsite[0] && strcmp(record->remote, settings->offsite) != 0)
        return true;
    *progress = progress_at_start(record->remote);
    progress->sent.lsn = record->sent_lsn;
    progress->sent.time = record->sent_time;
    progress->waiting_backups = record->waiting_backups;
    progress->new_backups = record->new_backups_lsn;
    if (record->head) {
        progress->timeline = record->head->timeline;
        progress->end = record->head->end_lsn;
        progress->time = record->head->end_time;
    }
    if (head)
        *head = TAKE(record->head);
    return true;
}

bool progress_remove(const char *archive_dir, struct error *err)
{
    struct path path = record_path(archive_dir);
    return path_is_missing(path.text) || file_remove(path.text, err);
}
