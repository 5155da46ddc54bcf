#include "base/json.h"

#include "base/text.h"

#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

/* The length of the character that starts here, or 0 if jansson does not take it for one. */
static size_t character_length(const char *text)
{
    unsigned char lead = (unsigned char)text[0];
    size_t length = 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0);
    json_auto_t *trial = json_stringn(text, strnlen(text, length));
    return trial ? length : 0;
}

json_t *json_text(const char *text)
{
    json_t *value = text ? json_string(text) : json_null();
    if (value || !text)
        return value;
    AUTO_FREE char *repaired = calloc(strlen(text) + 1, strlen(REPLACEMENT_CHARACTER));
    for (char *to = repaired; to && *text;) {
        size_t length = character_length(text);
        to = length ? mempcpy(to, text, length) : stpcpy(to, REPLACEMENT_CHARACTER);
        text += max_u64(length, 1);
    }
    return json_string(repaired);
}

json_t *json_lsn(lsn_t lsn)
{
    return json_string(format_lsn(lsn).text);
}

const char *json_text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

int64_t json_integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

void print_json(json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));
    putchar('\n');
    json_decref(value);
}
