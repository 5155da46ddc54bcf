/* Reads a remote's heads, lists and objects, and checks them. Downloads go to a scratch directory
 * that the caller owns. */
#pragma once

#include "offsite/format.h"

struct known_head {
    struct short_text store_id;
    Pmwal__OffsiteHead *head; /* the newer of its sound copies; NULL if neither is */
    int copy;                 /* which copy that is */
    bool twice;               /* both copies have the same sequence number */
    struct error fault;       /* why a copy is unsound; else its message is empty */
    bool undecryptable;       /* a copy is listed, but rclone does not deliver it */
};

struct head_set {
    ARRAY_MEMBERS(struct known_head);
};

#define AUTO_HEAD_SET CLEANUP(head_set_free)

/* An empty set means that the remote answers, and has no head under this path and key. */
bool offsite_fetch_heads(const struct remote *remote, const char *scratch, struct head_set *set,
                         struct error *err);
void head_set_free(struct head_set *set);

/* A head's files, in wal_name_compare's order. */
struct file_set {
    ARRAY_MEMBERS(Pmwal__OffsiteFile *);
};

#define AUTO_FILE_SET CLEANUP(file_set_free)

/* Those in the head itself, and in all of its index. After ERROR_DAMAGE, the set has those that
 * could be read. */
bool offsite_fetch_files(const struct remote *remote, const Pmwal__OffsiteHead *head,
                         const char *scratch, struct file_set *set, struct error *err);
/* Whether the set lacks the files of this part of the head's index. It then gives the last segment
 * that the part may have listed. */
bool file_set_lacks_part(const struct file_set *set, const Pmwal__OffsiteHead *head, size_t part,
                         struct wal_name *last);
/* The place of the first file that does not sort before the name. */
size_t file_set_from(const struct file_set *set, struct wal_name name);
/* NULL if there is none. */
Pmwal__OffsiteFile *file_set_find(const struct file_set *set, struct wal_name name);
/* The same, but an unfinished segment stands in for the whole one. */
Pmwal__OffsiteFile *file_set_find_or_partial(const struct file_set *set, struct wal_name name);
void file_set_free(struct file_set *set);

/* Checks an object that rclone_download should have put below this directory. One that is missing
 * is ERROR_DAMAGE too, since a head names it. */
bool offsite_check_object(const char *directory, const char *name, uint64_t size,
                          struct error *err);
/* Checks a file's downloaded parts, and writes their content to the descriptor, unless that is -1.
 * The digest is of the first `length` bytes. */
bool offsite_assemble(const char *directory, const Pmwal__OffsiteFile *file, int fd,
                      uint64_t length, uint64_t *digest, struct error *err);
