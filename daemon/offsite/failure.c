/* Turns the log of a failed run of rclone into an error for the operator. */
#include <ctype.h>

#include "base/spawn.h"
#include "offsite/internal.h"

#define LAST_ERROR "last error was: "
#define UNPARSED_LINE "could not parse line"

static const struct cause {
    const char *signs[9];
    enum error_kind kind;
    const char *text;
    const char *hint;
} causes[] = {
    {{"didn't find section"},
     ERROR_UNREACHABLE,
     "rclone's configuration does not define it",
     "Check the name before the colon, and which file rclone_config, or --rclone-config, names."},
    {{"config file", "is it obscured"},
     ERROR_UNREACHABLE,
     "rclone's configuration is not usable",
     "Each line must be [NAME] or KEY = VALUE, and a password as \"rclone obscure\" prints it."},
    {{"failed to authenticate decrypted", "bad magic", "too short to be encrypted",
      "truncated block header"},
     ERROR_DAMAGE,
     "an object cannot be decrypted",
     "Either the crypt remote has the wrong password, or the object is damaged."},
    {{"no space left", "quota", "StorageFull", "insufficient storage", "file too large",
      "remaining disk space"},
     ERROR_FULL,
     "there is no room",
     "Make room in the remote, or raise its quota."},
    {{"AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "Forbidden",
      "Unauthorized", "unable to authenticate", "permission denied"},
     ERROR_UNREACHABLE,
     "access was refused",
     "Check the credentials in rclone's configuration, and what they may do. For a directory, "
     "check its owner and mode."},
    {{"NoSuchBucket"}, ERROR_UNREACHABLE, NO_BUCKET, "Check its name, or create it."},
    {{"x509"},
     ERROR_UNREACHABLE,
     "its certificate is not trusted",
     "Install its authority's certificate, or name that in RCLONE_CA_CERT."},
    {{"dial tcp", "connection re", "timeout", "broken pipe", "EOF", "send request failed",
      "ServiceUnavailable"},
     ERROR_UNREACHABLE,
     "it is out of reach",
     "Check the network, and the endpoint in rclone's configuration."},
    {{""},
     ERROR_UNREACHABLE,
     UNKNOWN_CAUSE,
     "Try \"rclone lsf\" on it, as this user and with the same --config."},
};

static const struct cause *cause_in(const char *text)
{
    for (const struct cause *cause = causes;; cause++)
        for (const char *const *sign = cause->signs; *sign; sign++)
            if (strcasestr(text, *sign))
                return cause;
}

static bool ends_with(const char *text, size_t length, const char *end)
{
    return length >= strlen(end) && memcmp(text + length - strlen(end), end, strlen(end)) == 0;
}

/* A value may have spaces. It reaches to the quote that closes its remote, or to the line's end. */
static const char *end_of_secret(const char *text, bool is_value)
{
    for (; *text && *text != '\n' && !(is_value && *text == '"'); text++)
        text += text[0] == '\\' && text[1];
    return text;
}

/* A URL may carry a password or a signature, so only its host is kept. rclone also quotes a line of
 * its configuration that it cannot parse, and the options of a remote that another one wraps. */
void rclone_copy_without_secrets(char *to, size_t size, const char *from)
{
    size_t length = 0;
    while (*from && length + 1 < size) {
        bool space = isspace((unsigned char)*from);
        if (!space || (length > 0 && to[length - 1] != ' '))
            to[length++] = space ? ' ' : *from;
        from++;
        if (from[-1] == '=' || ends_with(to, length, UNPARSED_LINE))
            from = end_of_secret(from, from[-1] == '=');
        if (!ends_with(to, length, "://"))
            continue;
        const char *end = from + strcspn(from, "\" \n");
        const char *at = memrchr(from, '@', (size_t)(end - from));
        for (from = at ? at + 1 : from; from < end && !strchr("/?", *from) && length + 1 < size;)
            to[length++] = *from++;
        from = end;
    }
    to[length - (length > 0 && to[length - 1] == ' ')] = '\0';
}

bool rclone_explain_failure(const struct remote *remote, const struct rclone_call *call, int status,
                            const char *log, struct error *err)
{
    /* Its last words sum up the rest. */
    const char *last = log;
    for (const char *line = log; (line = strstr(line, "Failed to ")); line += strcspn(line, "\n"))
        last = line;
    /* Without the count of errors, so that the log has each problem once. */
    const char *cause_text = strstr(last, LAST_ERROR);
    last = cause_text ? cause_text + strlen(LAST_ERROR) : last;
    char words[400];
    struct error exit;
    check_exit_status(status, &exit);
    rclone_copy_without_secrets(words, sizeof(words), last);
    const struct cause *cause = cause_in(last);
    fail_as(err, cause->kind, "could not %s the remote \"%s\": %s (%s)", call->action, remote->name,
            cause->text, words[0] ? words : exit.message);
    return with_hint(err, "%s", cause->hint);
}
