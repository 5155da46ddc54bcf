/* A session's thread: it logs in, and answers one query after another. */
#include "base/log.h"
#include "server/internal.h"

bool session_may(struct session *session, unsigned roles, const char *action, struct error *err)
{
    if (session->roles & (roles | ROLE_ADMIN))
        return true;
    refuse(session, SQLSTATE_PRIVILEGE, err,
           "permission denied: %s needs the role \"%s\", which user \"%s\" does not have", action,
           role_names[__builtin_ctz(roles)], session->identity.user);
    if (session_is_local(session))
        return with_hint(err,
                         "Run the command as the daemon's user or as root, or see socket_roles.");
    return with_hint(err, "Use an account with that role, or give it the role with \"pmwal user "
                          "add --replace --roles\" on the daemon's host.");
}

static void queue_failure(struct session *session, const char *severity, const char *usual,
                          const struct error *err)
{
    const char *sqlstate = TAKE(session->sqlstate);
    if (!sqlstate)
        sqlstate = err->kind == ERROR_DAMAGE ? SQLSTATE_DAMAGE : usual;
    wire_queue_error(&session->wire, severity, sqlstate, err);
}

static void log_failure(const struct session *session, enum log_level level,
                        const struct error *err)
{
    const struct identity *identity = &session->identity;
    log_message(level, "client \"%s\" (%s): %s", identity->application_name, identity->address,
                err->message);
}

/* A command that fails is the client's error. Only a broken connection ends the session. */
static bool run_query(struct session *session, struct message message, struct error *err)
{
    const struct server_env *env = &session->server->env;
    const char *text;
    if (!message_parse_text(message, &text, err))
        return false;
    if (env->query(env->context, session, text, err))
        return true;
    if (err->kind == ERROR_UNREACHABLE)
        return false;
    log_failure(session, LEVEL_WARNING, err);
    queue_failure(session, "ERROR", SQLSTATE_INTERNAL, err);
    return true;
}

static bool serve_queries(struct session *session, struct error *err)
{
    struct wire *wire = &session->wire;
    struct message message;
    if (!session_greet(session, err))
        return false;
    wire_queue(wire, 'Z', "I", 1);
    while (wire_flush(wire, err) && wire_read(wire, &message, err)) {
        switch (message.type) {
        case 'Q':
            if (!run_query(session, message, err))
                return false;
            wire_queue(wire, 'Z', "I", 1);
            break;
        case 'X':
            return true;
        case 'c':
        case 'd':
        case 'f':
            break; /* sent before the client saw COPY end */
        case 'P':
            return refuse(session, SQLSTATE_UNSUPPORTED, err,
                          "pmwal does not support the extended query protocol");
        default:
            return fail(err, "invalid frontend message type %d", (unsigned char)message.type);
        }
    }
    return false;
}

void session_run(struct session *session)
{
    struct error err;
    bool flushed;
    bool ended_well = session_login(session, &err) && serve_queries(session, &err);
    if (!ended_well) {
        bool hung_up = session->wire.hung_up || session->server->stopping;
        log_failure(session, hung_up ? LEVEL_DEBUG : LEVEL_WARNING, &err);
        queue_failure(session, "FATAL", SQLSTATE_PROTOCOL, &err);
        wire_try_flush(&session->wire, &flushed, &err);
    }
    session->server->env.session_ended(session->server->env.context, session);
    wire_free(&session->wire);
}
