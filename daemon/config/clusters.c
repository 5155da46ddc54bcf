#include "config/clusters.h"

#include <stdio.h>

#include "config/syntax.h"

const char *settings_directory(void)
{
    const char *chosen = getenv("PMWAL_CONFIG_DIR");
    return chosen && *chosen ? chosen : PMWAL_CONFIG_DIR;
}

struct path cluster_file(const char *name, const char *suffix)
{
    return path_format("%s/%s.%s", settings_directory(), name, suffix);
}

static struct path default_file;

static void name_default_file(void)
{
    default_file = cluster_file(DEFAULT_CLUSTER, "conf");
}

const char *default_settings_file(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, name_default_file);
    return default_file.text;
}

static bool add_name(void *context, const char *file, struct error *err)
{
    struct cluster_names *names = context;
    struct cluster_name name;
    if (!is_conf_name(file) || strcmp(file, RCLONE_NAME ".conf") == 0)
        return true;
    snprintf(name.text, sizeof(name.text), "%.*s", (int)(strlen(file) - strlen(".conf")), file);
    return array_add(names, name, err);
}

static int compare_names(const void *first, const void *second)
{
    const char *a = ((const struct cluster_name *)first)->text;
    const char *b = ((const struct cluster_name *)second)->text;
    int order = (strcmp(b, DEFAULT_CLUSTER) == 0) - (strcmp(a, DEFAULT_CLUSTER) == 0);
    return order ? order : strcmp(a, b);
}

bool clusters_list(struct cluster_names *names, struct error *err)
{
    if (!path_is_missing(settings_directory()) &&
        !directory_each(settings_directory(), add_name, names, err))
        return false;
    array_sort(names, compare_names);
    return true;
}
