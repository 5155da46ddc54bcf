/* What a remote holds. docs/formats.md has the details, and proto/pmwal.proto the fields.
 *
 *     heads/STORE.1.json, heads/STORE.2.json    a store's head, twice; nothing else is rewritten
 *     STORE/index/FIRST.DIGEST.json             a part of its list of files
 *     STORE/wal/NAME.OFFSET.DIGEST[.zst]        a file as it is stored, or a piece of a segment
 *     STORE/backups/ID/NAME                     a backup's file
 *
 * A daemon writes only under its own store's ID, and its head last. An object counts once a head
 * names it. A head describes one store; a reader combines those of one history. */
#pragma once

#include "archive/codec.h"
#include "base/message.h"
#include "base/text.h"
#include "offsite/rclone.h"
#include "pmwal.pb-c.h"
#include "wal/history.h"
#include "wal/name.h"

#define OFFSITE_VERSION 1
#define HEADS_DIRECTORY "heads"
#define HEAD_COPIES 2
#define SEGMENTS_AN_INDEX 128
#define OFFSITE_TEXT_MAX (64 * MIB) /* of a head, or a part of an index */

/* ---- Heads and the index as text ---- */

/* The caller frees it. NULL if memory is short. */
char *offsite_encode(const ProtobufCMessage *message);
/* False too if memory is short. */
bool offsite_heads_equal(const Pmwal__OffsiteHead *a, const Pmwal__OffsiteHead *b);
/* What these give has safe names, and sizes that add up. They fail with ERROR_DAMAGE, or with
 * ERROR_OTHER for a later version. */
bool offsite_head_parse(const char *text, size_t size, Pmwal__OffsiteHead **head,
                        struct error *err);
bool offsite_index_parse(const Pmwal__OffsiteHead *head, const char *text, size_t size,
                         Pmwal__OffsiteIndex **index, struct error *err);

struct cluster_identity offsite_cluster(const Pmwal__OffsiteHead *head);
bool offsite_history(const Pmwal__OffsiteHead *head, struct wal_history *history,
                     struct error *err);
struct wal_name offsite_file_name(const Pmwal__OffsiteFile *file);
/* How many bytes its parts give. */
uint64_t offsite_file_held(const Pmwal__OffsiteFile *file);
/* How many bytes its parts take in the remote. */
uint64_t offsite_file_size(const Pmwal__OffsiteFile *file);
uint64_t offsite_file_digest(const Pmwal__OffsiteFile *file);
/* Adds the parts of a file, or of an index, to a list for rclone. */
bool offsite_list_parts(Pmwal__OffsiteObject *const *parts, size_t count,
                        struct remote_objects *objects, struct error *err);
uint64_t offsite_object_digest(const char *name);
enum codec offsite_object_codec(const char *name);
/* The file of which this object has a part. False unless it is one of pmwal's in wal/. */
bool offsite_object_file(const char *object, struct wal_name *name);
/* Whether pmwal could have given this name to an object in a store's directory. */
bool offsite_name_is_ours(const char *name);
bool offsite_is_store_id(const char *text);
/* Within HEADS_DIRECTORY. The copies count from 0. */
struct short_text offsite_head_name(const char *store_id, int copy);
struct path offsite_backup_object(const Pmwal__Backup *backup, const Pmwal__BackupFile *file);
