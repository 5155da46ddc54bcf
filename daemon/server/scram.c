#include "server/scram.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>

/* What libpq uses for a new verifier, and so what a decoy must show. */
#define DEFAULT_ITERATIONS 4096
#define BINDING_HEADER "p=tls-server-end-point,,"
#define BASE64_SOURCE_MAX 96

struct base64 {
    char text[BASE64_SOURCE_MAX / 3 * 4 + 1];
};

static struct base64 encode(const void *data, size_t size)
{
    struct base64 base64;
    EVP_EncodeBlock((unsigned char *)base64.text, data, (int)size);
    return base64;
}

/* True only if the text is the one encoding of exactly this many bytes. */
static bool decode(const char *text, uint8_t *data, size_t size)
{
    uint8_t padded[BASE64_SOURCE_MAX];
    size_t length = (size + 2) / 3 * 4;
    if (!text || strlen(text) != length ||
        EVP_DecodeBlock(padded, (const unsigned char *)text, (int)length) < (int)size)
        return false;
    memcpy(data, padded, size);
    return strcmp(encode(data, size).text, text) == 0;
}

static bool sign(const void *key, size_t key_size, const char *text, uint8_t *signature)
{
    return HMAC(EVP_sha256(), key, (int)key_size, (const uint8_t *)text, strlen(text), signature,
                NULL) != NULL;
}

static bool skip(const char **text, const char *prefix)
{
    bool found = strncmp(*text, prefix, strlen(prefix)) == 0;
    if (found)
        *text += strlen(prefix);
    return found;
}

bool scram_parse_verifier(const char *text, struct scram_secret *secret, struct error *err)
{
    char copy[256];
    char *rest = copy;
    bool tagged = skip(&text, SCRAM_MECHANISM "$");
    snprintf(copy, sizeof(copy), "%s", text);
    char *end;
    unsigned long iterations = strtoul(strsep(&rest, ":"), &end, 10);
    secret->iterations = (uint32_t)iterations;
    return (tagged && !*end && iterations >= DEFAULT_ITERATIONS && iterations <= INT32_MAX &&
            decode(strsep(&rest, "$"), secret->salt, SCRAM_SALT_SIZE) &&
            decode(strsep(&rest, ":"), secret->stored_key, SCRAM_KEY_SIZE) &&
            decode(rest, secret->server_key, SCRAM_KEY_SIZE)) ||
           fail(err, "invalid " SCRAM_MECHANISM " verifier");
}

void scram_format_verifier(const struct scram_secret *secret, char text[static SCRAM_VERIFIER_MAX])
{
    snprintf(text, SCRAM_VERIFIER_MAX, SCRAM_MECHANISM "$%u:%s$%s:%s", secret->iterations,
             encode(secret->salt, SCRAM_SALT_SIZE).text,
             encode(secret->stored_key, SCRAM_KEY_SIZE).text,
             encode(secret->server_key, SCRAM_KEY_SIZE).text);
}

struct scram_secret scram_decoy(const void *key, size_t key_size, const char *user)
{
    struct scram_secret secret = {.iterations = DEFAULT_ITERATIONS};
    uint8_t signature[SCRAM_KEY_SIZE] = {0};
    sign(key, key_size, user, signature);
    memcpy(secret.salt, signature, SCRAM_SALT_SIZE);
    return secret;
}

static bool copy_message(char text[SCRAM_MESSAGE_MAX], const char *data, size_t size,
                         struct error *err)
{
    if (size >= SCRAM_MESSAGE_MAX || memchr(data, '\0', size))
        return fail(err, "malformed SCRAM message");
    memcpy(text, data, size);
    text[size] = '\0';
    return true;
}

/* Moves past the header that says how the client binds the channel. */
static bool skip_header(const struct scram *scram, bool plus, const char **text, struct error *err)
{
    if (plus ? skip(text, BINDING_HEADER) : skip(text, "n,,"))
        return true;
    if (plus || !skip(text, "y,,"))
        return fail(err, "malformed SCRAM message, or an unsupported channel binding");
    /* "y" says that the client saw no offer of binding. If we made one, someone removed it. */
    return scram->binding_size == 0 || fail(err, "SCRAM channel binding negotiation failed");
}

bool scram_first(struct scram *scram, const char *mechanism, const char *data, size_t size,
                 struct error *err)
{
    char text[SCRAM_MESSAGE_MAX];
    const char *bare = text;
    bool plus = scram->binding_size > 0 && strcmp(mechanism, SCRAM_MECHANISM_PLUS) == 0;
    if (!plus && strcmp(mechanism, SCRAM_MECHANISM) != 0)
        return fail(err, "the client chose a SASL mechanism that was not offered");
    if (!copy_message(text, data, size, err) || !skip_header(scram, plus, &bare, err))
        return false;

    /* As in PostgreSQL, the user is the one in the start-up packet, and n= is ignored. */
    const char *nonce = bare + strcspn(bare, ",");
    if (strncmp(bare, "n=", 2) != 0 || !skip(&nonce, ",r=") || strcspn(nonce, ",") == 0)
        return fail(err, "malformed SCRAM message");
    int nonce_length = (int)strcspn(nonce, ",");

    uint8_t channel[BASE64_SOURCE_MAX];
    size_t channel_size = (size_t)(bare - text);
    memcpy(channel, text, channel_size);
    if (plus) {
        memcpy(channel + channel_size, scram->binding, scram->binding_size);
        channel_size += scram->binding_size;
    }
    struct base64 ours = encode(scram->random, sizeof(scram->random));
    snprintf(scram->expected, sizeof(scram->expected), "c=%s,r=%.*s%s,",
             encode(channel, channel_size).text, nonce_length, nonce, ours.text);
    snprintf(scram->response, sizeof(scram->response), "r=%.*s%s,s=%s,i=%u", nonce_length, nonce,
             ours.text, encode(scram->secret.salt, SCRAM_SALT_SIZE).text, scram->secret.iterations);
    snprintf(scram->transcript, sizeof(scram->transcript), "%s,%s,", bare, scram->response);
    return true;
}

bool scram_final(struct scram *scram, const char *data, size_t size, bool *proved,
                 struct error *err)
{
    const struct scram_secret *secret = &scram->secret;
    char text[SCRAM_MESSAGE_MAX];
    uint8_t key[SCRAM_KEY_SIZE];
    *proved = false;
    if (!copy_message(text, data, size, err))
        return false;
    if (strncmp(text, scram->expected, strlen(scram->expected)) != 0)
        return fail(err, "the SCRAM nonce or channel binding does not match");
    const char *proof = strrchr(text, ',');
    if (!proof || !skip(&proof, ",p=") || !decode(proof, key, sizeof(key)))
        return fail(err, "malformed SCRAM proof");
    strncat(scram->transcript, text, (size_t)(proof - text) - strlen(",p="));

    uint8_t client_signature[SCRAM_KEY_SIZE];
    uint8_t server_signature[SCRAM_KEY_SIZE];
    uint8_t stored_key[SCRAM_KEY_SIZE];
    if (!sign(secret->stored_key, SCRAM_KEY_SIZE, scram->transcript, client_signature) ||
        !sign(secret->server_key, SCRAM_KEY_SIZE, scram->transcript, server_signature))
        return fail(err, "could not compute a SCRAM signature");
    for (size_t i = 0; i < sizeof(key); i++)
        key[i] ^= client_signature[i];
    *proved = SHA256(key, sizeof(key), stored_key) &&
              CRYPTO_memcmp(stored_key, secret->stored_key, SCRAM_KEY_SIZE) == 0;
    snprintf(scram->response, sizeof(scram->response), "v=%s",
             *proved ? encode(server_signature, SCRAM_KEY_SIZE).text : "");
    return true;
}
