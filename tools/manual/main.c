/* pmwal-manual installed DIR   writes the man pages and the completion
 * pmwal-manual committed DIR   writes the pages that the repository holds, DIR being its root
 * pmwal-manual compare DIR     fails if one of those is out of date */
#include "admin/metrics/exposition.h"
#include "manual.h"

static void write_metrics(const struct page *page)
{
    page_title(page, "", 0, "", "Metrics");
    page_text(page, "With `metrics_listen` set, `/metrics` serves these to Prometheus. Positions "
                    "are byte offsets into the WAL. Counters and histograms start from zero with "
                    "the daemon. [Operations](operations.md#monitoring) has the alerts and the "
                    "dashboard.");
    fputs("| Metric | Type | Meaning |\n|---|---|---|\n", page->out);
    metrics_describe(page->out);
}

static const struct document {
    const char *path;
    bool committed;
    void (*write)(const struct page *);
} documents[] = {
    {"pmwal.1", false, write_commands},
    {"pmwal.conf.5", false, write_settings},
    {"pmwal.bash", false, write_completion},
    {"docs/commands.md", true, write_commands},
    {"docs/settings.md", true, write_settings},
    {"docs/metrics.md", true, write_metrics},
    {"conf/pmwal.conf", true, write_sample_settings},
};

static bool produce(const struct document *document, const char *directory, bool compare,
                    struct error *err)
{
    struct path path = path_format("%s/%s", directory, document->path);
    AUTO_FREE char *text = NULL;
    AUTO_FREE char *present = NULL;
    size_t size;
    size_t present_size;
    struct page page = {open_memstream(&text, &size), !document->committed};
    if (!page.out)
        return fail_memory(err);
    document->write(&page);
    if (fclose(page.out) != 0)
        return fail_memory(err);
    if (strcmp(text + size - 2, "\n\n") == 0)
        text[--size] = '\0';
    if (compare)
        return file_read_text(path.text, MIB, &present, &present_size, err) &&
               (strcmp(present, text) == 0 ||
                fail(err, "%s is out of date: run \"cmake --build build --target manual\"",
                     path.text));
    FILE *file = fopen(path.text, "we");
    bool written = file && fwrite(text, 1, size, file) == size;
    return (file && fclose(file) == 0 && written) ||
           fail_errno(err, "could not write \"%s\"", path.text);
}

int main(int argc, char **argv)
{
    struct error err;
    if (argc != 3) {
        fputs("usage: pmwal-manual installed|committed|compare DIR\n", stderr);
        return EXIT_USAGE;
    }
    for (size_t i = 0; i < COUNT_OF(documents); i++)
        if (documents[i].committed == (strcmp(argv[1], "installed") != 0) &&
            !produce(&documents[i], argv[2], strcmp(argv[1], "compare") == 0, &err))
            return command_fail(NULL, &err);
    return EXIT_OK;
}
