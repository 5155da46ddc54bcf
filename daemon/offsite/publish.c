/* Writes the index and the head. */
#include "offsite/round.h"
#include "store/inventory.h"
#include "util/digest.h"

/* A head, and all that it points to. */
struct draft {
    Pmwal__OffsiteHead head;
    struct store_id_text store_id;
    struct short_text system_id;
    char *history;
    struct file_set files; /* the ledger's own */
    Pmwal__OffsiteObject *index;
    Pmwal__Loss *losses;
    struct quorum_end_list quorum_ends;
};

static void draft_free(struct draft *draft)
{
    free(draft->history);
    free(draft->files.items);
    free(draft->index);
    free(draft->head.index);
    free(draft->losses);
    free(draft->head.losses);
}

static bool stage_index_part(struct round *round, const char *prefix, struct file_set *files,
                             struct error *err)
{
    struct ledger *ledger = round->ledger;
    Pmwal__OffsiteIndex index = PMWAL__OFFSITE_INDEX__INIT;
    index.files = files->items;
    index.n_files = files->count;
    files->count = 0;
    if (index.n_files == 0 || ledger_find_index(ledger, prefix) < ledger->index.count)
        return true;
    AUTO_FREE char *text = offsite_encode(&index.base);
    if (!text)
        return fail_memory(err);
    struct path name =
        path_format("%s%016" PRIx64 ".json", prefix, digest_add(0, text, strlen(text)));
    return stage_write(&round->stage, name.text, text, err) &&
           remote_objects_add(&ledger->index, name.text, strlen(text), err);
}

static bool list_files(struct round *round, struct draft *draft, struct error *err)
{
    struct remote_objects *index = &round->ledger->index;
    AUTO_ARRAY struct file_set part = {0};
    struct short_text prefix = {""};
    FOR_EACH (file, &round->ledger->files) {
        struct wal_name name = offsite_file_name(*file);
        bool in_head = is_listed_in_head(name);
        if (!in_head && strcmp(index_prefix(name).text, prefix.text) != 0) {
            if (!stage_index_part(round, prefix.text, &part, err))
                return false;
            prefix = index_prefix(name);
        }
        if (!array_add(in_head ? &draft->files : &part, *file, err))
            return false;
    }
    if (!stage_index_part(round, prefix.text, &part, err))
        return false;
    remote_objects_sort(index);

    Pmwal__OffsiteHead *head = &draft->head;
    head->files = draft->files.items;
    head->n_files = draft->files.count;
    draft->index = calloc(index->count + 1, sizeof(*draft->index));
    head->index = calloc(index->count + 1, sizeof(void *));
    if (!draft->index || !head->index)
        return fail_memory(err);
    FOR_EACH (object, index) {
        Pmwal__OffsiteObject *message = &draft->index[head->n_index];
        pmwal__offsite_object__init(head->index[head->n_index++] = message);
        message->name = object->name;
        message->size = message->length = object->size;
    }
    return true;
}

static bool describe_end(struct round *round, struct draft *draft, struct error *err)
{
    const struct file_set *files = &round->ledger->files;
    Pmwal__OffsiteHead *head = &draft->head;
    AUTO_HISTORY struct wal_history history = {0};
    for (size_t i = files->count; i-- > 0 && head->timeline == 0;) {
        struct wal_name name = offsite_file_name(files->items[i]);
        if (!wal_name_holds_wal(name))
            continue;
        head->timeline = name.timeline;
        head->end_lsn =
            wal_name_start(round_cluster(round), name) + offsite_file_held(files->items[i]);
    }
    bool behind = round->more || round->skipped.message[0];
    head->store_timeline = behind ? round->end.timeline : head->timeline;
    head->store_end_lsn = behind ? round->end.end : head->end_lsn;
    if (head->timeline == 0)
        return true;

    size_t size;
    if (!store_history(round->store, head->timeline, &history, err))
        return false;
    FILE *text = open_memstream(&draft->history, &size);
    for (size_t i = 0; text && i + 1 < history.count; i++)
        fprintf(text, "%u\t" LSN_FORMAT "\n", history.branches[i].timeline,
                LSN_ARGS(history.branches[i].end));
    if (!text || fclose(text) != 0)
        return fail_memory(err);
    head->history = draft->history;
    return true;
}

static bool describe_losses(struct round *round, struct draft *draft, struct error *err)
{
    Pmwal__OffsiteHead *head = &draft->head;
    AUTO_INVENTORY struct inventory inventory = {0};
    if (!store_inventory(round->store, INVENTORY_LISTED, &inventory, err))
        return false;
    draft->losses = calloc(inventory.losses.count + 1, sizeof(*draft->losses));
    head->losses = calloc(inventory.losses.count + 1, sizeof(void *));
    if (!draft->losses || !head->losses)
        return fail_memory(err);
    FOR_EACH (loss, &inventory.losses) {
        if (!loss_is_reported(loss) ||
            (loss->kind == LOSS_GAP && !loss->in_ring && !loss->accepted))
            continue;
        Pmwal__Loss *message = &draft->losses[head->n_losses];
        *message = message_of_loss(loss);
        head->losses[head->n_losses++] = message;
    }
    return true;
}

static void describe_store(const struct round *round, struct draft *draft)
{
    const struct control *control = &round->contents.control;
    Pmwal__OffsiteHead *head = &draft->head;
    draft->store_id = control_store_id(control);
    draft->system_id = format_number(control->owner.cluster.system_id);
    head->store_id = draft->store_id.text;
    head->application_name = (char *)round->settings->application_name;
    head->system_id = draft->system_id.text;
    head->segment_size = control->owner.cluster.segment_size;
    head->page_size = control->owner.cluster.page_size;
    head->server_version = control->server_version;
    head->fenced_timeline = control->fenced_timeline;
    head->met_diverged = control->diverged[0] != '\0';
    head->retired = control->retired != 0;
    head->streamed_timeline = round->settings->stream ? round->contents.timeline : 0;
    head->kept_lsn = round->ledger->kept;
    head->backups = round->ledger->backups.items;
    head->n_backups = round->ledger->backups.count;
    head->n_quorum_ends = list_quorum_ends(control, &draft->quorum_ends);
    head->quorum_ends = draft->quorum_ends.pointers;
}

/* Copies the last head's sequence number and times into the draft, and then compares the two. */
static bool says_the_same(Pmwal__OffsiteHead *head, const Pmwal__OffsiteHead *last)
{
    if (!last)
        return false;
    head->sequence = last->sequence;
    head->time = last->time;
    head->end_time = last->end_time;
    return offsite_heads_equal(head, last);
}

static bool send_staged(struct round *round, const char *directory, uint64_t *sent,
                        struct error *err)
{
    struct stage *stage = &round->stage;
    if (!rclone_upload(round->remote, stage->directory.text, &stage->objects, directory, false,
                       err))
        return false;
    *sent += stage->bytes;
    stage->objects.count = stage->bytes = 0;
    return true;
}

/* rclone may write in place. So the copies take turns, and one of them is always whole. */
bool round_repeat_head(struct round *round, uint64_t *sent, struct error *err)
{
    struct ledger *ledger = round->ledger;
    if (ledger->copies_due == 0)
        return true;
    AUTO_FREE char *text = offsite_encode(&ledger->head->base);
    if (!text)
        return fail_memory(err);
    struct short_text name = offsite_head_name(ledger->head->store_id, ledger->next_copy);
    if (!stage_write(&round->stage, name.text, text, err) ||
        !send_staged(round, HEADS_DIRECTORY, sent, err))
        return false;
    ledger->next_copy = 1 - ledger->next_copy;
    ledger->copies_due--;
    return true;
}

static bool reaches_stores_end(const Pmwal__OffsiteHead *head)
{
    return head->store_timeline <= head->timeline && head->store_end_lsn == head->end_lsn;
}

bool round_publish(struct round *round, uint64_t *sent, struct error *err)
{
    struct ledger *ledger = round->ledger;
    CLEANUP(draft_free) struct draft draft = {.head = PMWAL__OFFSITE_HEAD__INIT};
    describe_store(round, &draft);
    if (!list_files(round, &draft, err) || !describe_end(round, &draft, err) ||
        !describe_losses(round, &draft, err) || !send_staged(round, draft.store_id.text, sent, err))
        return false;
    if (!says_the_same(&draft.head, ledger->head)) {
        draft.head.sequence++;
        draft.head.time = time(NULL);
        if (round->more && round->reached_time > draft.head.end_time)
            draft.head.end_time = round->reached_time;
        else if (!round->more && reaches_stores_end(&draft.head))
            draft.head.end_time = round->began;
        Pmwal__OffsiteHead *head = message_copy(&draft.head.base);
        if (!head)
            return fail_memory(err);
        message_release(&ledger->head);
        ledger->head = head;
        ledger->unfamiliar = false;
        ledger->copies_due = HEAD_COPIES;
    }
    return ledger->copies_due < HEAD_COPIES || round_repeat_head(round, sent, err);
}
