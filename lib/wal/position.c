#include "wal/position.h"

static bool is_power_of_two_in(uint64_t value, uint64_t low, uint64_t high)
{
    return value >= low && value <= high && (value & (value - 1)) == 0;
}

bool cluster_identity_is_valid(const struct cluster_identity *cluster)
{
    return is_power_of_two_in(cluster->segment_size, MIB, GIB) &&
           is_power_of_two_in(cluster->page_size, KIB, 64 * KIB);
}

static bool parse_half(const char **text, uint64_t *half)
{
    char digits[9] = "";
    size_t count = strspn(*text, "0123456789abcdefABCDEF");
    if (count < 1 || count >= sizeof(digits))
        return false;
    memcpy(digits, *text, count);
    *half = strtoull(digits, NULL, 16);
    *text += count;
    return true;
}

bool lsn_parse(const char *text, lsn_t *lsn, const char **rest)
{
    uint64_t high;
    uint64_t low;
    if (!parse_half(&text, &high) || *text++ != '/' || !parse_half(&text, &low))
        return false;
    *lsn = high << 32 | low;
    if (rest)
        *rest = text;
    return rest || *text == '\0';
}
