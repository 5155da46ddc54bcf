/* The server's side of TLS, through OpenSSL. */
#pragma once

#include <openssl/types.h>

#include "config/settings.h"

#define TLS_BINDING_MAX 64

/* Loads the certificates. The context is NULL if the settings name none. */
bool tls_load(const struct settings *settings, SSL_CTX **context, struct error *err);
/* The tls-server-end-point channel binding of RFC 5929. Returns its size: 0 without TLS, and for a
 * certificate whose signature has no single hash function. */
size_t tls_binding(SSL *tls, uint8_t binding[TLS_BINDING_MAX]);
/* Why this thread's last OpenSSL call failed. */
const char *tls_last_error(void);
