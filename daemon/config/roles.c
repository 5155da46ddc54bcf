#include "config/roles.h"

const char *const role_names[ROLE_COUNT] = {"read", "push", "admin"};

bool roles_parse(const char *text, unsigned *roles, struct error *err)
{
    *roles = 0;
    for (size_t length; text += strspn(text, ", "), (length = strcspn(text, ", "));
         text += length) {
        size_t i = 0;
        while (i < ROLE_COUNT &&
               (strlen(role_names[i]) != length || strncmp(text, role_names[i], length) != 0))
            i++;
        if (i == ROLE_COUNT) {
            fail(err, "unknown role \"%.*s\"", (int)length, text);
            return with_hint(err, "The roles are read, push and admin.");
        }
        *roles |= 1U << i;
    }
    return true;
}
