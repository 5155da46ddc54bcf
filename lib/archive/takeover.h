/* What it takes to turn a directory that pg_receivewal wrote into an archive. */
#pragma once

#include "archive/archive.h"

/* Reads the cluster from the first file with a sound header. The segment size is 0 if the directory
 * holds no WAL, and it fails if it holds only files that are not what their names say. */
bool archive_learn_cluster(struct archive *archive, struct cluster_identity *cluster,
                           struct error *err);
/* Makes a full-size NAME.partial of each short one, and of each cut-off NAME.gz.partial and
 * NAME.lz4.partial. Those two are then set aside. It lists nothing. */
bool archive_complete_partials(struct archive *archive, const struct cluster_identity *cluster,
                               struct error *err);
