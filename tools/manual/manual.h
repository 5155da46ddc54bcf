/* Writes the reference pages from the program's own tables, so that they cannot disagree with it.
 * Texts are plain sentences, with `code` in backquotes and "\n" between paragraphs. */
#pragma once

#include "cli/commands.h"

/* One document in two forms: a man page, or Markdown. */
struct page {
    FILE *out;
    bool man;
};

void page_title(const struct page *page, const char *name, int section, const char *summary,
                const char *markdown_title);
void page_section(const struct page *page, const char *title);
void page_subsection(const struct page *page, const char *title);
void page_text(const struct page *page, const char *text);
void page_code(const struct page *page, const char *lines);
/* A term and its one-paragraph meaning. End a run of them with page_end_items. */
void page_item(const struct page *page, const char *term, const char *text);
void page_end_items(const struct page *page);

void write_commands(const struct page *page);
void write_settings(const struct page *page);
void write_sample_settings(const struct page *page);
void write_completion(const struct page *page);
