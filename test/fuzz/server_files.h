/* The part of the text target that feeds what the commands read on a server's host: the files of a
 * data directory, Patroni's, and the output of PostgreSQL's programs. Many of these readers start a
 * process, so an input goes to at most one of them. Its first line says to which. */
#pragma once

#include "util/base.h"

void server_files_prepare(void);
/* False if the first line names no reader. The text is terminated, and may be changed. */
bool server_files_read(char *text, size_t size);
