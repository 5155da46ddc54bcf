#include "quorum/rule.h"

#include <ctype.h>
#include <strings.h>

#define BLANKS " \t\r\n\f\v"

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, BLANKS);
}

/* Returns the start of the list if the text has the form "[ANY | FIRST] n (list)", else NULL. */
static const char *parse_count(const char *text, struct quorum *quorum)
{
    size_t word = strcspn(text, BLANKS);
    char *end;
    bool any = word == strlen("ANY") && strncasecmp(text, "ANY", word) == 0;
    if (any || (word == strlen("FIRST") && strncasecmp(text, "FIRST", word) == 0))
        text = skip_blanks(text + word);
    if (!isdigit((unsigned char)*text))
        return NULL;
    unsigned long count = strtoul(text, &end, 10);
    text = skip_blanks(end);
    if (*text != '(' || count == 0)
        return NULL;
    quorum->any = any;
    quorum->needed = count;
    return text + 1;
}

/* Returns what follows the name, or NULL. */
static const char *parse_name(const char *text, char name[QUORUM_NAME_SIZE])
{
    size_t length = 0;
    bool quoted = *text == '"';
    for (text += quoted; quoted ? text[0] != '"' || text[1] == '"' : !strchr(BLANKS ",()\"", *text);
         text++) {
        if (!*text || length + 1 == QUORUM_NAME_SIZE)
            return NULL;
        text += *text == '"';
        name[length++] = *text;
    }
    name[length] = '\0';
    return length > 0 ? skip_blanks(text + quoted) : NULL;
}

bool quorum_parse(const char *text, struct quorum *quorum, struct error *err)
{
    *quorum = (struct quorum){.needed = 1};
    const char *next = skip_blanks(text);
    if (!*next)
        return true;
    const char *list = parse_count(next, quorum);
    for (next = list ? list : next; quorum->count < QUORUM_NAMES_MAX; next++) {
        next = parse_name(skip_blanks(next), quorum->names[quorum->count++]);
        if (next && (list ? *next == ')' && !*skip_blanks(next + 1) : !*next))
            return true;
        if (!next || *next != ',')
            break;
    }
    return fail(err, "invalid list of synchronous standbys: %.200s", text);
}

struct standby_spelling quorum_spell(const char *name)
{
    struct standby_spelling spelling = {""};
    size_t length = strnlen(name, QUORUM_NAME_SIZE - 1);
    bool plain = isalpha((unsigned char)name[0]) && strcasecmp(name, "any") != 0 &&
                 strcasecmp(name, "first") != 0;
    for (size_t i = 0; i < length; i++)
        plain &= isalnum((unsigned char)name[i]) || name[i] == '_';
    char *to = stpcpy(spelling.text, plain ? "" : "\"");
    for (size_t i = 0; i < length; *to++ = name[i++])
        if (name[i] == '"')
            *to++ = '"';
    *to = plain ? '\0' : '"';
    return spelling;
}

bool quorum_names(const struct quorum *quorum, const char *name)
{
    for (size_t i = 0; i < quorum->count; i++)
        if (strcasecmp(quorum->names[i], name) == 0)
            return true;
    return false;
}

bool quorum_covers(const struct quorum *quorum, const char *name)
{
    return quorum_names(quorum, name) || quorum_names(quorum, "*");
}

size_t quorum_listed(const struct quorum *quorum)
{
    bool open = quorum->needed > 1 && quorum_names(quorum, "*");
    return max_u64(quorum->count, open ? quorum->needed + 1 : 0);
}

void quorum_remove(struct quorum *quorum, const char *name)
{
    for (size_t i = quorum->count; i-- > 0;)
        if (strcasecmp(quorum->names[i], name) == 0)
            memmove(quorum->names[i], quorum->names[--quorum->count], QUORUM_NAME_SIZE);
}

size_t quorum_remaining(const struct quorum *quorum, size_t silent_daemons)
{
    size_t named = 0;
    for (size_t i = 0; i < quorum->count; i++)
        named += strcmp(quorum->names[i], "*") != 0;
    return max_u64(named, silent_daemons);
}
