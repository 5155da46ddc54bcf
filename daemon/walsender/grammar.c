#include "walsender/grammar.h"

#include <ctype.h>

#define BLANKS " \t\r\n\f\v"

/* The text is always at the start of a token. Each function moves past what it accepts. */
static void advance(const char **text, size_t length)
{
    *text += length;
    *text += strspn(*text, BLANKS);
}

static size_t word_length(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_' || text[length] == '.')
        length++;
    return length;
}

static bool accept_word(const char **text, const char *word)
{
    size_t length = strlen(word);
    bool found = word_length(*text) == length && strncasecmp(*text, word, length) == 0;
    if (found)
        advance(text, length);
    return found;
}

static bool accept_sign(const char **text, char sign)
{
    bool found = **text == sign;
    if (found)
        advance(text, 1);
    return found;
}

/* A bare name is folded to lower case. In a quoted one, two quotes stand for one. */
static bool accept_name(const char **text, struct replication_command *command)
{
    const char *next = *text;
    size_t length = 0;
    bool quoted = *next == '"';
    const char *bare_end = next + word_length(next);
    for (next += quoted; quoted ? next[0] != '"' || next[1] == '"' : next < bare_end; next++) {
        if (!*next || length + 1 == sizeof(command->name))
            return false;
        next += *next == '"';
        command->name[length++] = quoted ? *next : (char)tolower((unsigned char)*next);
    }
    command->name[length] = '\0';
    advance(text, (size_t)(next - *text) + quoted);
    return length > 0;
}

static bool accept_timeline(const char **text, struct replication_command *command)
{
    size_t digits = strspn(*text, "0123456789");
    unsigned long long value = digits ? strtoull(*text, NULL, 10) : 0;
    if (value == 0 || value > UINT32_MAX)
        return false;
    command->timeline = (uint32_t)value;
    advance(text, digits);
    return true;
}

static bool unsupported(const char **text, struct replication_command *command, const char *what,
                        size_t length)
{
    *command = (struct replication_command){.verb = VERB_UNSUPPORTED};
    memcpy(command->name, what, min_u64(length, sizeof(command->name) - 1));
    advance(text, strlen(*text));
    return true;
}

static bool logical(const char **text, struct replication_command *command)
{
    return unsupported(text, command, "logical replication", strlen("logical replication"));
}

static bool parse_start(const char **text, struct replication_command *command)
{
    const char *rest;
    if (accept_word(text, "SLOT") && !accept_name(text, command))
        return false;
    if (accept_word(text, "LOGICAL"))
        return logical(text, command);
    accept_word(text, "PHYSICAL");
    if (!lsn_parse(*text, &command->start, &rest))
        return false;
    advance(text, (size_t)(rest - *text));
    return !accept_word(text, "TIMELINE") || accept_timeline(text, command);
}

static bool parse_create(const char **text, struct replication_command *command)
{
    if (!accept_name(text, command))
        return false;
    command->temporary = accept_word(text, "TEMPORARY");
    if (accept_word(text, "LOGICAL"))
        return logical(text, command);
    if (!accept_word(text, "PHYSICAL"))
        return false;
    bool listed = accept_sign(text, '(');
    command->reserve_wal = accept_word(text, "RESERVE_WAL");
    if (!listed)
        return true;
    if (!command->reserve_wal)
        return false;
    bool quoted = accept_sign(text, '\'');
    if (accept_word(text, "false") || accept_word(text, "off") || accept_word(text, "0"))
        command->reserve_wal = false;
    else if (!accept_word(text, "true") && !accept_word(text, "on") && !accept_word(text, "1") &&
             quoted)
        return false;
    return (!quoted || accept_sign(text, '\'')) && accept_sign(text, ')');
}

static bool parse_drop(const char **text, struct replication_command *command)
{
    if (!accept_name(text, command))
        return false;
    command->wait = accept_word(text, "WAIT");
    return true;
}

static const struct {
    const char *word;
    enum verb verb;
    bool (*parse_rest)(const char **text, struct replication_command *command);
} verbs[] = {
    {"IDENTIFY_SYSTEM", VERB_IDENTIFY_SYSTEM, NULL},
    {"SHOW", VERB_SHOW, accept_name},
    {"TIMELINE_HISTORY", VERB_TIMELINE_HISTORY, accept_timeline},
    {"START_REPLICATION", VERB_START_REPLICATION, parse_start},
    {"CREATE_REPLICATION_SLOT", VERB_CREATE_SLOT, parse_create},
    {"READ_REPLICATION_SLOT", VERB_READ_SLOT, accept_name},
    {"DROP_REPLICATION_SLOT", VERB_DROP_SLOT, parse_drop},
};

static bool parse_command(const char **text, struct replication_command *command)
{
    for (size_t i = 0; i < COUNT_OF(verbs); i++) {
        if (accept_word(text, verbs[i].word)) {
            command->verb = verbs[i].verb;
            return !verbs[i].parse_rest || verbs[i].parse_rest(text, command);
        }
    }
    return word_length(*text) == 0 || unsupported(text, command, *text, word_length(*text));
}

bool replication_parse(const char *text, struct replication_command *command, struct error *err)
{
    *command = (struct replication_command){.verb = VERB_EMPTY};
    advance(&text, 0);
    if (parse_command(&text, command)) {
        accept_sign(&text, ';');
        if (!*text)
            return true;
    }
    return *text ? fail(err, "syntax error at or near \"%.40s\"", text)
                 : fail(err, "syntax error at end of input");
}
