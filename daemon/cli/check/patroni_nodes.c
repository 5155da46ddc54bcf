#include "cli/check/patroni_nodes.h"

#include <ctype.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <yaml.h>

#include "cli/pgdata.h"

struct search {
    uint64_t system_id;
    struct patroni_nodes *nodes;
};

const char *patroni_file_argument(const char *line, size_t size)
{
    const char *last = NULL;
    bool is_patroni = false;
    size_t index = 0;
    for (const char *word = line; word < line + size; word += strlen(word) + 1, index++) {
        const char *slash = strrchr(word, '/');
        last = is_patroni ? word : NULL;
        is_patroni |= index < 3 && strcmp(slash ? slash + 1 : word, "patroni") == 0;
    }
    return last;
}

static bool find_config_file(const char *pid, struct path *file)
{
    char line[DIRECTORY_MAX] = "";
    struct error ignored;
    AUTO_CLOSE int fd = file_open(path_format("/proc/%s/cmdline", pid).text, O_RDONLY, &ignored);
    ssize_t size = fd < 0 ? 0 : read(fd, line, sizeof(line) - 1);
    const char *last = size > 0 ? patroni_file_argument(line, (size_t)size) : NULL;
    if (last)
        *file = *last == '/' ? path_format("%s", last) : path_format("/proc/%s/cwd/%s", pid, last);
    return last != NULL;
}

static yaml_node_t *member(yaml_document_t *document, const yaml_node_t *mapping, const char *name)
{
    yaml_node_t *value = NULL;
    if (!mapping || mapping->type != YAML_MAPPING_NODE)
        return NULL;
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(document, pair->key);
        if (key->type == YAML_SCALAR_NODE && strcmp((char *)key->data.scalar.value, name) == 0)
            value = yaml_document_get_node(document, pair->value);
    }
    return value;
}

static struct path text_of(const yaml_node_t *node)
{
    bool scalar = node && node->type == YAML_SCALAR_NODE;
    return path_format("%s", scalar ? (char *)node->data.scalar.value : "");
}

bool patroni_read_node(const char *path, struct patroni_node *node)
{
    AUTO_FREE char *text = NULL;
    struct error ignored;
    struct stat status;
    yaml_parser_t parser;
    yaml_document_t document;
    size_t size;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
        !file_read_text(path, MIB, &text, &size, &ignored) || !yaml_parser_initialize(&parser))
        return false;
    yaml_parser_set_input_string(&parser, (unsigned char *)text, size);
    bool loaded = yaml_parser_load(&parser, &document);
    yaml_parser_delete(&parser);
    if (!loaded)
        return false;
    const yaml_node_t *root = yaml_document_get_root_node(&document);
    const yaml_node_t *postgresql = member(&document, root, "postgresql");
    const yaml_node_t *hook = member(&document, postgresql, "pre_promote");
    *node = (struct patroni_node){.name = text_of(member(&document, root, "name")),
                                  .data = text_of(member(&document, postgresql, "data_dir")),
                                  .has_hook = hook != NULL,
                                  .hook = text_of(hook)};
    yaml_document_delete(&document);
    return true;
}

static bool is_of_cluster(const char *data, uint64_t system_id)
{
    uint64_t own;
    return pgdata_system_id(data, &own) && own == system_id;
}

static bool visit_process(void *context, const char *pid, struct error *err)
{
    struct search *search = context;
    struct patroni_node node;
    struct path file;
    if (!isdigit((unsigned char)*pid) || !find_config_file(pid, &file) ||
        !patroni_read_node(file.text, &node))
        return true;
    if (node.data.text[0] != '/')
        node.data = path_format("/proc/%s/cwd/%s", pid, node.data.text);
    FOR_EACH (known, search->nodes)
        if (strcmp(known->name.text, node.name.text) == 0)
            return true;
    return !is_of_cluster(node.data.text, search->system_id) || array_add(search->nodes, node, err);
}

void patroni_find_nodes(uint64_t system_id, struct patroni_nodes *nodes)
{
    struct error ignored;
    directory_each("/proc", visit_process, &(struct search){system_id, nodes}, &ignored);
}
