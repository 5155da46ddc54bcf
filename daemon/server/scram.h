/* The server's side of SCRAM-SHA-256 (RFC 5802 and 7677), as pure functions over text. */
#pragma once

#include "util/base.h"
#include "util/error.h"

#define SCRAM_MECHANISM "SCRAM-SHA-256"
#define SCRAM_MECHANISM_PLUS "SCRAM-SHA-256-PLUS"
#define SCRAM_KEY_SIZE 32
#define SCRAM_SALT_SIZE 16
#define SCRAM_NONCE_SIZE 18
#define SCRAM_MESSAGE_MAX 1024
#define SCRAM_VERIFIER_MAX 512

/* Part of a stored format. */
struct scram_secret {
    uint32_t iterations;
    uint8_t salt[SCRAM_SALT_SIZE];
    uint8_t stored_key[SCRAM_KEY_SIZE];
    uint8_t server_key[SCRAM_KEY_SIZE];
};

/* Reads PostgreSQL's form: SCRAM-SHA-256$iterations:salt$stored_key:server_key. */
bool scram_parse_verifier(const char *text, struct scram_secret *secret, struct error *err);
void scram_format_verifier(const struct scram_secret *secret, char text[static SCRAM_VERIFIER_MAX]);
/* A secret that no password matches. Its salt is steady for a user, as a real one is. */
struct scram_secret scram_decoy(const void *key, size_t key_size, const char *user);

struct scram {
    /* The caller sets these. */
    struct scram_secret secret;
    uint8_t random[SCRAM_NONCE_SIZE];
    const uint8_t *binding;
    size_t binding_size; /* at most 64; 0 if channel binding was not offered */

    char expected[2 * SCRAM_MESSAGE_MAX]; /* how the client's final message must begin */
    char transcript[4 * SCRAM_MESSAGE_MAX];
    char response[2 * SCRAM_MESSAGE_MAX]; /* what to send after a step */
};

bool scram_first(struct scram *scram, const char *mechanism, const char *data, size_t size,
                 struct error *err);
/* Fails for a malformed message. A wrong password only leaves proved false. */
bool scram_final(struct scram *scram, const char *data, size_t size, bool *proved,
                 struct error *err);
