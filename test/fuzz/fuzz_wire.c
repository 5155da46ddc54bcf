/* All that a client can send to the listener, its replies, and the tables that it keeps in the
 * store. */
#include <sys/socket.h>
#include <sys/stat.h>

#include "admin/request.h"
#include "base/message_json.h"
#include "cli/check/answers.h"
#include "config/redirect.h"
#include "fuzz/harness.h"
#include "quorum/rule.h"
#include "server/accounts.h"
#include "server/wire.h"
#include "store/home.h"
#include "store/refusal.h"
#include "util/digest.h"
#include "walsender/grammar.h"
#include "walsender/slots.h"

#define VERIFIER                                                                                   \
    "SCRAM-SHA-256$4096:W22ZaJ0SNY7soEsUEjb6gQ==$WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=:"    \
    "wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU="

#define PRIMARY "host=/nowhere port=1"

enum target {
    TARGET_STREAM,
    TARGET_TEXT,
    TARGET_SCRAM,
    TARGET_PROTOBUF,
    TARGET_TABLES,
    TARGET_COUNT,
};

static void parse_text(const char *text)
{
    struct replication_command command;
    struct scram_secret secret;
    struct quorum quorum;
    unsigned roles;
    struct error err;
    if (replication_parse(text, &command, &err) && slot_name_check(command.name, &err))
        assert(strlen(command.name) < SETTING_NAME_MAX && !strpbrk(command.name, "/.\n"));
    if (quorum_parse(text, &quorum, &err) && quorum.count > 0) {
        size_t before = quorum.count;
        quorum_remove(&quorum, path_format("%s", quorum.names[0]).text);
        assert(quorum.needed > 0 && quorum_remaining(&quorum, 0) < before);
    }
    if (roles_parse(text, &roles, &err))
        assert(roles <= ROLE_ALL);
    scram_parse_verifier(text, &secret, &err);
}

/* From a buffer of exactly its size, so that reading past the end is noticed. */
static void parse_message(struct message received)
{
    AUTO_FREE char *copy = malloc(received.size + !received.size);
    struct message message = {received.type, memcpy(copy, received.data, received.size),
                              received.size};
    struct startup startup;
    struct standby_message standby;
    struct message response;
    const char *text;
    struct error err;
    if (message_parse_startup(message, &startup, &err) && startup.kind == STARTUP_SESSION)
        assert(*startup.user && strlen(startup.application_name) < message.size);
    if (message_parse_text(message, &text, &err))
        parse_text(text);
    if (message_parse_sasl(message, &text, &response, &err))
        assert(response.data + response.size == message.data + message.size);
    message_parse_standby(message, &standby, &err);
}

static void read_stream(const uint8_t *data, size_t size)
{
    int ends[2];
    struct message message;
    struct error err;
    assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    assert(write(ends[0], data, size) >= 0);
    close(ends[0]);
    struct wire wire = {.fd = ends[1], .message_limit = STARTUP_SIZE_MAX};
    for (bool got = wire_read_startup(&wire, &message, &err); got;
         got = wire_read(&wire, &message, &err))
        parse_message(message);
    assert(wire.in.capacity <= 2 * STARTUP_SIZE_MAX);
    wire_free(&wire);
    close(ends[1]);
}

/* The two messages are separated by a newline. No input may prove a decoy's password. */
static void run_scram(const char *data, size_t size)
{
    static const uint8_t binding[64];
    const char *newline = memchr(data, '\n', size);
    size_t first = newline ? (size_t)(newline - data) : size;
    for (int variant = 0; variant < 3; variant++) {
        struct scram scram = {.secret = scram_decoy("key", 3, "user"),
                              .binding = binding,
                              .binding_size = variant ? sizeof(binding) : 0};
        bool proved = false;
        struct error err;
        if (scram_first(&scram, variant == 2 ? SCRAM_MECHANISM_PLUS : SCRAM_MECHANISM, data, first,
                        &err) &&
            newline)
            scram_final(&scram, newline + 1, size - first - 1, &proved, &err);
        assert(!proved);
    }
}

/* The checks read a question's columns without looking. */
static void keep_answer(const Pmwal__Reply *reply)
{
    CLEANUP(answers_free) struct answers answers = {0};
    struct error err;
    fuzz_require(answers_keep(&answers, reply, &err), &err);
    FOR_EACH (answer, &answers)
        assert(!answer->rows || PQnfields(answer->rows) >= questions[answer->question].columns);
}

/* Handlers rely on a request's kind coming with its message. */
static void parse_protobuf(const uint8_t *data, size_t size)
{
    Pmwal__Request *request = pmwal__request__unpack(NULL, size, data);
    Pmwal__Reply *reply = pmwal__reply__unpack(NULL, size, data);
    const struct request_type *type;
    struct error err;
    if (request && request_type_of(request, &type, &err))
        assert(request_name(type) && request->status);
    if (reply) {
        json_decref(message_to_json(&reply->base));
        keep_answer(reply);
    }
    pmwal__request__free_unpacked(request, NULL);
    pmwal__reply__free_unpacked(reply, NULL);
}

/* A host's name must stay a name, and bring no other option into the connection string. */
static void read_redirect(void)
{
    static struct settings settings;
    struct error err;
    snprintf(settings.archive_dir, sizeof(settings.archive_dir), "%.1000s", fuzz_path("").text);
    snprintf(settings.primary_conninfo, sizeof(settings.primary_conninfo), PRIMARY);
    if (!redirect_settings(&settings, &err))
        return;
    fuzz_require(conninfo_check(settings.primary_conninfo, &err), &err);
    assert(!conninfo_value(settings.primary_conninfo, "dbname"));
}

/* The checksum is made right, or no input would get past it. */
static void read_tables(const uint8_t *data, size_t size)
{
    static const char *const files[] = {"pmwal/slots", "pmwal/users", "pmwal/home",
                                        "pmwal/redirect", "pmwal/refusal"};
    uint64_t digest = digest_add(0, data, size);
    AUTO_FREE char *intact = malloc(size + sizeof(digest));
    AUTO_FREE struct account *accounts = NULL;
    AUTO_SLOTS struct slots *slots = NULL;
    struct slot list[SLOTS_MAX];
    size_t count;
    struct error err;
    memcpy(mempcpy(intact, data, size), &digest, sizeof(digest));
    for (size_t i = 0; i < COUNT_OF(files); i++)
        fuzz_write(fuzz_path(files[i]).text, intact, size + sizeof(digest));
    read_redirect();
    refusal_find(fuzz_path("").text, &err);
    home_is_readable(fuzz_path("").text, &err);
    if (slots_open(fuzz_path("").text, &slots, &err))
        for (size_t i = slots_list(slots, list); i-- > 0;)
            assert(slots_find(slots, list[i].record.name, &(struct slot){0}));
    if (accounts_read(fuzz_path("").text, &accounts, &count, &err))
        for (size_t i = 0; i < count; i++)
            assert(strlen(accounts[i].name) < SETTING_NAME_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t target;
    fuzz_take(&data, &size, &target, sizeof(target));
    AUTO_FREE char *text = strndup((const char *)data, size);
    switch (target % TARGET_COUNT) {
    case TARGET_STREAM:
        read_stream(data, size);
        break;
    case TARGET_TEXT:
        parse_text(text);
        break;
    case TARGET_SCRAM:
        run_scram((const char *)data, size);
        break;
    case TARGET_PROTOBUF:
        parse_protobuf(data, size);
        break;
    default:
        read_tables(data, size);
    }
    return 0;
}

static void seed(enum target target, const void *data, size_t size)
{
    char input[2 * KIB] = {(char)target};
    memcpy(input + 1, data, size);
    fuzz_seed(input, size + 1);
}

#define SEED(target, literal) seed(target, literal, sizeof(literal) - 1)

static void seed_table(const char *magic, size_t row_size, uint64_t first_field)
{
    char table[2 * KIB] = {[8] = 1, [12] = 1}; /* its version, and the number of rows */
    memcpy(table, magic, 8);
    memcpy(table + 16, &first_field, sizeof(first_field));
    seed(TARGET_TABLES, table, 16 + row_size);
}

static void seed_answer(void)
{
    Pmwal__Answer answer = PMWAL__ANSWER__INIT;
    Pmwal__Reply reply = PMWAL__REPLY__INIT;
    uint8_t packed[KIB];
    answer.question = "identity";
    answer.columns = answer.n_values = answer.n_nulls = 2;
    answer.values = (char *[]){"f", ""};
    answer.nulls = (protobuf_c_boolean[]){false, true};
    reply.kind_case = PMWAL__REPLY__KIND_ANSWER;
    reply.answer = &answer;
    seed(TARGET_PROTOBUF, packed, pmwal__reply__pack(&reply, packed));
}

void fuzz_prepare(void)
{
    mkdir(fuzz_path("pmwal").text, S_IRWXU);
    SEED(TARGET_STREAM, "\0\0\0\x2C\0\3\0\2user\0a\0application_name\0b\0_pq_.x\0y\0\0"
                        "p\0\0\0\x0CS\0\0\0\0\2ab"
                        "Q\0\0\0\x0BSHOW a\0"
                        "d\0\0\0\x1Dh12345678abcdefghijklmnop"
                        "d\0\0\0\x26r12345678123456781234567812345678\1");
    SEED(TARGET_STREAM, "\0\0\0\x08\x04\xD2\x16\x2F");
    SEED(TARGET_TEXT, "START_REPLICATION SLOT \"a\"\"b\" PHYSICAL 0/A000 TIMELINE 2;");
    SEED(TARGET_TEXT, "CREATE_REPLICATION_SLOT a TEMPORARY PHYSICAL (RESERVE_WAL 'false')");
    SEED(TARGET_TEXT, "DROP_REPLICATION_SLOT a WAIT");
    SEED(TARGET_TEXT, "READ_REPLICATION_SLOT a LOGICAL IDENTIFY_SYSTEM TIMELINE_HISTORY 2");
    SEED(TARGET_TEXT, "ANY 2 (a, \"b c\", *)");
    SEED(TARGET_TEXT, "read,push,admin");
    SEED(TARGET_TEXT, VERIFIER);
    SEED(TARGET_SCRAM, "n,,n=,r=x\nc=biws,r=xAAAAAAAAAAAAAAAAAAAAAAAA,"
                       "p=AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=");
    SEED(TARGET_SCRAM, "p=tls-server-end-point,,n=,r=x\n");
    SEED(TARGET_PROTOBUF, "\x08\x01\x22\x03\x0A\x01z");
    SEED(TARGET_PROTOBUF, "\x12\x08\x0A\x01z\xC2\x01\x02\x0A\0");
    seed_answer();
    seed_table("pmwalslt", sizeof(struct slot_record), 'a');
    seed_table("pmwalusr", sizeof(struct account), 'a');
    seed_table("pmwalhom", DIRECTORY_MAX, 'a');
    seed_table("pmwalrfs", 1536, 'a');
    seed_table("pmwalrdr", 272, digest_add(0, PRIMARY, strlen(PRIMARY)));
}
