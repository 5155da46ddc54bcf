#include "server/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/stat.h>

const char *tls_last_error(void)
{
    unsigned long code = ERR_get_error();
    ERR_clear_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    return reason ? reason : "unknown error";
}

static void free_context(SSL_CTX **context)
{
    SSL_CTX_free(*context);
}

/* libpq insists on this protocol name when it opens with TLS. */
static int select_protocol(SSL *tls, const unsigned char **chosen, unsigned char *chosen_size,
                           const unsigned char *offered, unsigned offered_size, void *context)
{
    static const unsigned char ours[] = "\x0Apostgresql";
    (void)tls;
    (void)context;
    int result = SSL_select_next_proto((unsigned char **)chosen, chosen_size, ours,
                                       sizeof(ours) - 1, offered, offered_size);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static bool refuse_file(const char *what, const char *path, struct error *err)
{
    fail(err, "could not load %s \"%s\": %s", what, path, tls_last_error());
    return with_hint(err, "It must be a PEM file that pmwal's user can read. The key must be the "
                          "certificate's, and have no passphrase.");
}

static bool load_identity(SSL_CTX *context, const struct settings *settings, struct error *err)
{
    const char *key = *settings->ssl_key_file ? settings->ssl_key_file : settings->ssl_cert_file;
    struct stat status;
    if (SSL_CTX_use_certificate_chain_file(context, settings->ssl_cert_file) != 1)
        return refuse_file("certificate", settings->ssl_cert_file, err);
    if (stat(key, &status) == 0 && status.st_mode & S_IRWXO) {
        fail(err, "private key \"%s\" is open to all users", key);
        return with_hint(err, "Run chmod o= on it.");
    }
    /* An empty passphrase makes an encrypted key fail, where OpenSSL would prompt. */
    SSL_CTX_set_default_passwd_cb_userdata(context, "");
    if (SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(context) != 1)
        return refuse_file("private key", key, err);
    return true;
}

static bool require_client_certificates(SSL_CTX *context, const char *path, struct error *err)
{
    if (SSL_CTX_load_verify_file(context, path) != 1)
        return refuse_file("certificate authorities", path, err);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    return true;
}

bool tls_load(const struct settings *settings, SSL_CTX **context, struct error *err)
{
    *context = NULL;
    if (!*settings->ssl_cert_file)
        return (!*settings->ssl_key_file && !*settings->ssl_ca_file) ||
               fail(err, "ssl_key_file and ssl_ca_file need ssl_cert_file") ||
               with_hint(err, "Set that too, or unset them.");

    CLEANUP(free_context) SSL_CTX *fresh = SSL_CTX_new(TLS_server_method());
    if (!fresh)
        return fail(err, "could not set up TLS: %s", tls_last_error());
    SSL_CTX_set_min_proto_version(fresh, TLS1_2_VERSION);
    /* Messages carry their length, so a connection that is cut short is noticed without TLS. */
    SSL_CTX_set_options(fresh, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION |
                                   SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(fresh, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_session_cache_mode(fresh, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(fresh, 0);
    SSL_CTX_set_alpn_select_cb(fresh, select_protocol, NULL);
    if (!load_identity(fresh, settings, err) ||
        (*settings->ssl_ca_file && !require_client_certificates(fresh, settings->ssl_ca_file, err)))
        return false;
    *context = TAKE(fresh);
    return true;
}

size_t tls_binding(SSL *tls, uint8_t binding[TLS_BINDING_MAX])
{
    X509 *certificate = tls ? SSL_get_certificate(tls) : NULL;
    int hash = NID_undef;
    unsigned size = 0;
    if (!certificate || !X509_get_signature_info(certificate, &hash, NULL, NULL, NULL))
        return 0;
    const EVP_MD *function =
        hash == NID_md5 || hash == NID_sha1 ? EVP_sha256() : EVP_get_digestbynid(hash);
    return function && X509_digest(certificate, function, binding, &size) ? size : 0;
}
