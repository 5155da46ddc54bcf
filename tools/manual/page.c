#include <ctype.h>

#include "manual.h"

#define MARKDOWN_WIDTH 100

static void write_roff(FILE *out, const char *text, bool literal)
{
    bool code = literal;
    fputs("\\&", out);
    for (; *text; text++) {
        if (*text == '`' && !literal)
            fputs((code = !code) ? "\\fB\\%" : "\\fR", out);
        else if (*text == '\n')
            fputs(literal ? "\n\\&" : "\n.PP\n\\&", out);
        else if (*text == '\\')
            fputs("\\e", out);
        else if (*text == '-' && code)
            fputs("\\-", out);
        else if (*text == '\'' && code)
            fputs("\\(aq", out);
        else
            fputc(*text, out);
    }
    fputc('\n', out);
}

/* A line may break only before a letter or a backquote, since other characters can be markup. */
static void write_markdown(FILE *out, const char *text, const char *indent, size_t column)
{
    bool code = false;
    for (; *text; text++) {
        bool breakable =
            *text == ' ' && !code && (isalpha((unsigned char)text[1]) || text[1] == '`');
        if (*text == '\n' ||
            (breakable && column + 1 + strcspn(text + 1, " \n") > MARKDOWN_WIDTH)) {
            fprintf(out, "%s\n%s", *text == '\n' ? "\n" : "", indent);
            column = strlen(indent);
            continue;
        }
        code ^= *text == '`';
        column += (size_t)fprintf(out, "%s%c", !code && strchr("<*", *text) ? "\\" : "", *text);
    }
    fputc('\n', out);
}

void page_title(const struct page *page, const char *name, int section, const char *summary,
                const char *markdown_title)
{
    if (page->man)
        fprintf(page->out,
                ".TH %s %d \"\" \"pmwal " PMWAL_VERSION "\"\n.ad l\n.SH NAME\n%s \\- %s\n"
                ".SH DESCRIPTION\n",
                name, section, name, summary);
    else
        fprintf(page->out,
                "<!-- Written from the program's tables by: cmake --build build --target manual "
                "-->\n# %s\n\n",
                markdown_title);
}

void page_section(const struct page *page, const char *title)
{
    fputs(page->man ? ".SH " : "## ", page->out);
    for (; *title; title++)
        fputc(page->man ? toupper((unsigned char)*title) : *title, page->out);
    fputs(page->man ? "\n" : "\n\n", page->out);
}

void page_subsection(const struct page *page, const char *title)
{
    fprintf(page->out, page->man ? ".SS %s\n" : "### %s\n\n", title);
}

void page_text(const struct page *page, const char *text)
{
    if (page->man) {
        fputs(".PP\n", page->out);
        write_roff(page->out, text, false);
    } else {
        write_markdown(page->out, text, "", 0);
        fputc('\n', page->out);
    }
}

void page_code(const struct page *page, const char *lines)
{
    if (page->man) {
        fputs(".PP\n.RS 4\n.EX\n", page->out);
        write_roff(page->out, lines, true);
        fputs(".EE\n.RE\n", page->out);
    } else {
        fprintf(page->out, "```\n%s\n```\n\n", lines);
    }
}

void page_item(const struct page *page, const char *term, const char *text)
{
    if (page->man) {
        fputs(".TP\n", page->out);
        write_roff(page->out, term, false);
        write_roff(page->out, text, false);
    } else {
        write_markdown(page->out, text, "  ", (size_t)fprintf(page->out, "- %s: ", term));
    }
}

void page_end_items(const struct page *page)
{
    fputs(page->man ? "" : "\n", page->out);
}
