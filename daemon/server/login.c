/* A session from its first byte until it is authenticated. */
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <pwd.h>
#include <stdio.h>

#include "base/log.h"
#include "server/accounts.h"
#include "server/internal.h"
#include "server/tls.h"

enum authentication {
    AUTHENTICATION_OK = 0,
    AUTHENTICATION_SASL = 10,
    AUTHENTICATION_SASL_CONTINUE = 11,
    AUTHENTICATION_SASL_FINAL = 12,
};

static bool accept_direct_tls(struct session *session, struct error *err)
{
    struct wire *wire = &session->wire;
    const unsigned char *protocol;
    unsigned protocol_size;
    bool wanted;
    if (!wire_peek_tls(wire, &wanted, err))
        return false;
    SSL *tls = wanted ? server_new_tls(session->server) : NULL;
    if (!tls)
        return true;
    if (!wire_start_tls(wire, tls, err))
        return false;
    SSL_get0_alpn_selected(tls, &protocol, &protocol_size);
    return protocol_size > 0 || fail(err, "a direct TLS connection must name its protocol by ALPN");
}

static bool answer_encryption_request(struct session *session, enum startup_kind kind,
                                      struct error *err)
{
    struct wire *wire = &session->wire;
    bool possible = kind == STARTUP_SSL && !wire->tls && !session_is_local(session);
    SSL *tls = possible ? server_new_tls(session->server) : NULL;
    wire_put_bytes(wire, tls ? "S" : "N", 1);
    if (wire_flush(wire, err))
        return !tls || wire_start_tls(wire, tls, err);
    SSL_free(tls);
    return false;
}

static bool read_startup(struct session *session, struct startup *startup, struct error *err)
{
    struct message message;
    unsigned answered = 0;
    if (!session_is_local(session) && !accept_direct_tls(session, err))
        return false;
    while (wire_read_startup(&session->wire, &message, err) &&
           message_parse_startup(message, startup, err)) {
        if (startup->kind == STARTUP_SESSION)
            return true;
        if (startup->kind == STARTUP_CANCEL)
            return wire_hang_up(&session->wire, err);
        if (answered & 1U << startup->kind)
            return fail(err, "repeated request for encryption");
        answered |= 1U << startup->kind;
        if (!answer_encryption_request(session, startup->kind, err))
            break;
    }
    return false;
}

static void negotiate_version(struct wire *wire, const struct startup *startup)
{
    if (startup->version == PROTOCOL_3_0 && startup->extension_count == 0)
        return;
    wire_begin(wire, 'v');
    wire_put_number(wire, PROTOCOL_3_0, sizeof(uint32_t));
    wire_put_number(wire, startup->extension_count, sizeof(uint32_t));
    for (size_t i = 0; i < startup->extension_count; i++)
        wire_put_text(wire, startup->extensions[i]);
    wire_end(wire);
}

static void set_name(struct session *session, char field[SETTING_NAME_MAX], const char *name)
{
    HOLD(&session->server->mutex);
    snprintf(field, SETTING_NAME_MAX, "%.*s", SETTING_NAME_MAX - 1, name);
}

static void queue_authentication(struct wire *wire, enum authentication code, const char *data,
                                 size_t size)
{
    wire_begin(wire, 'R');
    wire_put_number(wire, code, sizeof(uint32_t));
    wire_put_bytes(wire, data, size);
    wire_end(wire);
}

static bool ask(struct wire *wire, enum authentication code, const char *data, size_t size,
                struct message *answer, struct error *err)
{
    queue_authentication(wire, code, data, size);
    return wire_flush(wire, err) && wire_read(wire, answer, err) &&
           (answer->type == 'p' || fail(err, "expected a SASL response"));
}

static bool within_login_limit(struct session *session, int limit, bool wrong, struct error *err)
{
    const struct identity *identity = &session->identity;
    int64_t wait =
        throttle_attempt(&session->server->throttle, login_key_of(&session->peer, identity->user),
                         limit, wrong, monotonic_ns());
    if (wait == 0)
        return true;
    refuse(session, SQLSTATE_AUTHORIZATION, err,
           "password authentication failed too often from %s, so user \"%s\" must wait %d s",
           identity->address, identity->user, (int)((wait + NS_PER_S - 1) / NS_PER_S));
    return with_hint(err, "Correct the password of every client at that address. The limit is "
                          "max_login_failures, and the Unix socket has none.");
}

/* The limit is applied again before the last message, which would show that a guess was right. */
static bool run_scram(struct session *session, struct scram_secret secret, int limit, bool *proved,
                      struct error *err)
{
    struct wire *wire = &session->wire;
    static const char both[] = SCRAM_MECHANISM_PLUS "\0" SCRAM_MECHANISM "\0";
    uint8_t binding[TLS_BINDING_MAX];
    struct scram scram = {
        .secret = secret, .binding = binding, .binding_size = tls_binding(wire->tls, binding)};
    size_t withheld = scram.binding_size ? 0 : sizeof(SCRAM_MECHANISM_PLUS);
    struct message answer;
    const char *mechanism;
    if (RAND_bytes(scram.random, sizeof(scram.random)) != 1)
        return fail(err, "could not make a nonce: %s", tls_last_error());
    if (!ask(wire, AUTHENTICATION_SASL, both + withheld, sizeof(both) - withheld, &answer, err) ||
        !message_parse_sasl(answer, &mechanism, &answer, err) ||
        !scram_first(&scram, mechanism, answer.data, answer.size, err) ||
        !ask(wire, AUTHENTICATION_SASL_CONTINUE, scram.response, strlen(scram.response), &answer,
             err) ||
        !scram_final(&scram, answer.data, answer.size, proved, err) ||
        !within_login_limit(session, limit, !*proved, err))
        return false;
    if (*proved)
        queue_authentication(wire, AUTHENTICATION_SASL_FINAL, scram.response,
                             strlen(scram.response));
    return true;
}

static bool check_encryption(struct session *session, const struct settings *settings,
                             struct error *err)
{
    bool required =
        *settings->ssl_ca_file || settings->ssl_required == SSL_REQUIRED_ALWAYS ||
        (settings->ssl_required == SSL_REQUIRED_REMOTE && !address_is_loopback(&session->peer));
    if (session->wire.tls || !required)
        return true;
    refuse(session, SQLSTATE_AUTHORIZATION, err, "this connection must use TLS");
    return with_hint(err, *settings->ssl_cert_file
                              ? "Connect with sslmode=require or stronger."
                              : "The daemon has no certificate. Set its ssl_cert_file.");
}

/* An unknown user goes through the same steps as a known one. */
static bool check_password(struct session *session, const struct settings *settings,
                           struct error *err)
{
    const char *user = session->identity.user;
    struct store_status status;
    bool proved;
    if (!within_login_limit(session, settings->max_login_failures, false, err) ||
        !store_status(session->server->env.store, &status, err))
        return false;
    const struct ring_owner *owner = &status.control.owner;
    struct account account = {.secret =
                                  scram_decoy(owner->store_id, sizeof(owner->store_id), user)};
    if (!accounts_find(settings->archive_dir, user, &account, err))
        log_report(LEVEL_ERROR, err);
    if (!run_scram(session, account.secret, settings->max_login_failures, &proved, err))
        return false;
    if (!proved || !account.roles)
        return refuse(session, SQLSTATE_PASSWORD, err,
                      "password authentication failed for user \"%s\"", user);
    session->roles = account.roles;
    return true;
}

static bool check_peer(struct session *session, const struct settings *settings, struct error *err)
{
    struct ucred peer;
    struct passwd entry;
    struct passwd *found = NULL;
    char strings[4 * KIB];
    if (getsockopt(session->wire.fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}))
        return fail_errno(err, "could not get the peer's credentials");
    getpwuid_r(peer.uid, &entry, strings, sizeof(strings), &found);
    set_name(session, session->identity.user,
             found ? found->pw_name : path_format("uid %u", peer.uid).text);
    session->roles = ROLE_ALL;
    return peer.uid == 0 || peer.uid == geteuid() ||
           roles_parse(settings->socket_roles, &session->roles, err);
}

static bool authenticate(struct session *session, const struct settings *settings,
                         struct error *err)
{
    if (session_is_local(session))
        return check_peer(session, settings, err);
    return check_encryption(session, settings, err) && check_password(session, settings, err);
}

bool session_login(struct session *session, struct error *err)
{
    struct wire *wire = &session->wire;
    struct settings settings;
    struct startup startup;
    live_settings_get(session->server->env.settings, &settings);
    wire->deadline = monotonic_ns() + settings.authentication_timeout;
    wire->message_limit = STARTUP_SIZE_MAX;
    if (!read_startup(session, &startup, err))
        return false;
    set_name(session, session->identity.user, startup.user);
    set_name(session, session->identity.application_name, startup.application_name);
    negotiate_version(wire, &startup);
    /* Any other session may be an operator's, which only authentication shows. */
    if ((startup.replication && !server_has_room(session, settings.max_connections, err)) ||
        !authenticate(session, &settings, err) ||
        !server_admit(session, settings.max_connections,
                      !startup.replication && (session->roles & ROLE_ADMIN), err))
        return false;
    queue_authentication(wire, AUTHENTICATION_OK, NULL, 0);
    wire->deadline = 0;
    wire->timeout = settings.client_timeout;
    wire->message_limit = settings.max_message_size;
    return true;
}
