#include "config/table.h"

#include <ctype.h>

#include "config/address.h"
#include "config/conninfo.h"
#include "config/peers.h"
#include "config/remote.h"
#include "config/roles.h"
#include "pgproto/replication.h"

#define SETTING(field, kind)                                                                       \
    .name = #field, .offset = offsetof(struct settings, field),                                    \
    .size = sizeof(((struct settings *)NULL)->field), .type = SETTING_##kind

#define DAY (86400 * NS_PER_S)

static const char *const log_level_names[] = {"debug", "info", "warning", "error", NULL};
static const char *const ssl_required_names[] = {"remote", "always", "never", NULL};

static bool check_slot(const char *text, struct error *err)
{
    if (text[0] && !text[strspn(text, SLOT_CHARACTERS)])
        return true;
    return fail(err, "a slot's name is made of lower-case letters, digits and underscores");
}

/* The primary rewrites other characters, and would then not find the name among its standbys. */
static bool check_application_name(const char *text, struct error *err)
{
    for (const char *c = text; *c; c++)
        if (!isprint((unsigned char)*c))
            return fail(err, "it may hold only printable ASCII characters");
    return text[0] || fail(err, "it cannot be empty");
}

static bool check_remote(const char *text, struct error *err)
{
    return !text[0] || remote_name_check(text, err);
}

static bool check_address(const char *text, struct error *err)
{
    struct address address;
    return !text[0] || address_parse(text, &address, err);
}

static bool check_server_address(const char *text, struct error *err)
{
    struct address address;
    return !text[0] || server_address_parse(text, &address, err);
}

static bool check_roles(const char *text, struct error *err)
{
    unsigned roles;
    return roles_parse(text, &roles, err);
}

const struct setting setting_table[] = {
    {
        .section = "The store",
        SETTING(archive_dir, PATH),
        .change = CHANGE_ON_RESTART,
        .help = "The store: the directory for archived WAL and for pmwal's own files. It belongs "
                "to one cluster. `pmwal run` creates it if it is missing.",
    },
    {
        SETTING(ring_path, PATH),
        .change = CHANGE_ON_RESTART,
        .help = "The file or device-DAX node that holds the newest WAL. Every commit waits for it, "
                "so put it on persistent memory, or else on the fastest disk. Empty puts it "
                "inside the store.",
    },
    {
        SETTING(mirror_ring_path, PATH),
        .change = CHANGE_ON_RESTART,
        .help = "A second copy of the ring, for another device. WAL is acknowledged once it is "
                "durable in both, and each repairs the other.",
    },
    {
        SETTING(ring_size, SIZE),
        .initial = "256MB",
        .change = CHANGE_ON_RESTART,
        .unit = "MB",
        .min = MIB,
        .max = 65536 * GIB,
        .help = "How much WAL the ring holds; it always has room for four segments. When the "
                "archive is slow or full, commits go on until the ring is full, and then wait.",
    },
    {
        SETTING(persist, CHOICE),
        .initial = "auto",
        .change = CHANGE_ON_RESTART,
        .choices = persist_names,
        .help = "How the ring is made durable: `pmem` by CPU cache flushes on persistent memory, "
                "`direct` by synchronous O_DIRECT writes, or `fdatasync`. `auto` takes the first "
                "of these that works, and refuses a file system that lives in RAM.\n"
                "`emulate` runs the `pmem` code on any file, for tests and benchmarks. It does "
                "not survive a power cut.",
    },
    {
        SETTING(device_check_interval, TIME),
        .initial = "10s",
        .unit = "s",
        .min = 10 * NS_PER_MS,
        .max = DAY,
        .help = "How often to read the list of bad blocks of a ring on persistent memory. One "
                "inside the ring is cleared, and its WAL is repaired or fetched again.",
    },
    {
        SETTING(compression, COMPRESSION),
        .initial = "none",
        .help = "How segments are compressed as they enter the archive: `none`, `zstd`, `lz4` or "
                "`gzip`, with an optional level as in `zstd:3`. A store may mix them.",
    },

    {
        .section = "The primary",
        SETTING(stream, BOOL),
        .initial = "on",
        .change = CHANGE_ON_RESTART,
        .help = "Whether to stream WAL from the primary. With `off` pmwal acknowledges no commit, "
                "creates no ring, and stores only what `archive-push` gives it.",
    },
    {
        SETTING(primary_conninfo, TEXT),
        .change = CHANGE_ON_RECONNECT,
        .check = conninfo_check,
        .help = "The primary, as a libpq connection string or URI. It may list several hosts, and "
                "among several only a primary is taken. Empty means libpq's defaults. Keep the "
                "password in a password file, since every client command reads the settings.",
    },
    {
        SETTING(slot, TEXT),
        .initial = "pmwal",
        .change = CHANGE_ON_RECONNECT,
        .check = check_slot,
        .help = "The replication slot that makes the primary keep WAL until pmwal has it. It is "
                "created if it is missing.",
    },
    {
        SETTING(application_name, TEXT),
        .initial = "pmwal",
        .change = CHANGE_ON_RECONNECT,
        .check = check_application_name,
        .help = "The name to put in the primary's `synchronous_standby_names`. An "
                "`application_name` in `primary_conninfo` overrides it.",
    },
    {
        SETTING(stall_timeout, TIME),
        .initial = "10s",
        .unit = "s",
        .min = NS_PER_MS,
        .max = DAY,
        .help = "How long pmwal stays connected while it cannot acknowledge, as when the ring is "
                "full. It then disconnects until it can, so that the primary can shut down or "
                "turn to another standby.",
    },
    {
        SETTING(primary_timeout, TIME),
        .initial = "10s",
        .unit = "s",
        .min = 100 * NS_PER_MS,
        .max = DAY,
        .help = "How long the primary may stay silent, or take to accept a connection or answer a "
                "command, before pmwal connects again.",
    },
    {
        SETTING(primary_check_interval, TIME),
        .initial = "10s",
        .unit = "s",
        .max = 60 * NS_PER_S,
        .help = "How often pmwal makes a short connection to each host of `primary_conninfo`, to "
                "see whether commits wait for it, to note `synchronous_standby_names` for a "
                "failover, and to find a primary on a later timeline; 0 for never.",
    },
    {
        SETTING(status_interval, TIME),
        .initial = "1s",
        .unit = "s",
        .max = DAY,
        .help = "How often pmwal repeats its position to an idle primary; 0 for never. New WAL is "
                "always acknowledged at once.",
    },
    {
        SETTING(report_apply, BOOL),
        .initial = "on",
        .help = "Whether to report durable WAL as applied too. pmwal applies nothing, so with "
                "`off` a commit under `synchronous_commit = remote_apply` is never released by it.",
    },
    {
        SETTING(busy_poll, BUSY_POLL),
        .initial = "auto",
        .unit = "us",
        .max = 60 * NS_PER_S,
        .help = "Waking a sleeping process takes longer than a commit to persistent memory. With "
                "the ring there, `auto` polls while commits arrive and a core is free. On a disk "
                "it sleeps, as `off` always does. A time such as `200us` polls for that long after "
                "each message, on any medium.",
    },

    {
        .section = "The quorum",
        SETTING(peers, TEXT),
        .check = peers_check,
        .help = "The quorum's other daemons, separated by `;`. Each is a host name or a connection "
                "string, as for `--server`, and its port defaults to 5480. A command that works on "
                "a whole quorum, and is given no `--server`, takes this daemon and its peers. The "
                "daemon fetches from them the WAL that it lacks, which needs the role `read`, and "
                "learns of a failover that it has missed. Keep "
                "the passwords in a password file.",
    },

    {
        .section = "Backups",
        SETTING(backup_dir, PATH),
        .help = "Where new base backups go. Empty means `backups` inside the store. On another "
                "file system they can neither crowd out the WAL nor be lost with it.",
    },
    {
        SETTING(backup_interval, TIME),
        .initial = "0",
        .unit = "s",
        .max = 3650 * DAY,
        .help = "The daemon takes a full backup whenever the last began this long ago, or there is "
                "none. Set `retain_backups` or `recovery_window` too. 0 turns it off.",
    },
    {
        SETTING(backup_source, TEXT),
        .check = check_server_address,
        .help = "The server to copy, such as a standby, as `host` or `host:port`. The rest of "
                "`primary_conninfo` applies to it. Empty means the server that that names.",
    },
    {
        SETTING(backup_compression, COMPRESSION),
        .initial = "zstd",
        .help = "How backups are compressed, written as for `compression`. If `pg_basebackup` "
                "lacks the method, as before PostgreSQL 15, it uses `gzip:1`.",
    },
    {
        SETTING(backup_bindir, PATH),
        .help = "The directory with `pg_basebackup` of the cluster's major version. Empty means "
                "Debian's or PGDG's directory, or else the daemon's `PATH`.",
    },
    {
        SETTING(retain_backups, INTEGER),
        .initial = "0",
        .help = "Keep this many of the newest backups, and those that they build on. Older backups "
                "are deleted, and so is the WAL before the oldest that stays. 0 turns it off.",
    },
    {
        SETTING(recovery_window, TIME),
        .initial = "0",
        .unit = "s",
        .max = 36500 * DAY,
        .help = "Keep the backups and the WAL that restore any moment this far back, and delete "
                "older ones. With `retain_backups` as well, what either keeps stays. 0 turns it "
                "off.",
    },

    {
        .section = "Retention and forwarding",
        SETTING(retain_time, TIME),
        .initial = "0",
        .unit = "s",
        .help =
            "Archived WAL that is older than this is removed, and younger WAL never is, not "
            "even by `retain_size` or `pmwal archive-cleanup`. The WAL of a backup that the store "
            "knows stays; for any other, this must reach back to its start. 0 turns it off.",
    },
    {
        SETTING(retain_size, SIZE),
        .initial = "0",
        .unit = "MB",
        .help = "The oldest WAL is removed while the archive is larger than this, but not the WAL "
                "of a backup that the store knows. If that or `retain_time` keeps more, the larger "
                "archive is reported as a problem. 0 turns it off.",
    },
    {
        SETTING(forward_command, TEXT),
        .help = "A shell command that takes each finished file, in order, and exits 0 once it has "
                "it safe. `%p` is the path of an uncompressed copy and `%f` its name; each stays "
                "one word, quoted or not. `%%` is a percent sign. A failure is retried, and never "
                "delays a commit. Nothing is pruned before it is forwarded. Empty for none.",
    },
    {
        SETTING(forward_timeout, TIME),
        .initial = "10min",
        .unit = "s",
        .help = "How long `forward_command` may take for one file. It is then killed, with its "
                "children, and retried. 0 for no limit.",
    },

    {
        .section = "The off-site copy",
        SETTING(offsite, TEXT),
        .check = check_remote,
        .help = "Where rclone keeps a copy of the WAL and the backups: `REMOTE:PATH`, or an "
                "absolute path. Each cluster needs a path of its own. Nothing is pruned before it "
                "has been sent.",
    },
    {
        SETTING(offsite_interval, TIME),
        .initial = "10s",
        .unit = "s",
        .min = 100 * NS_PER_MS,
        .max = DAY,
        .help = "How often new WAL is sent, with the new part of the open segment. The copy trails "
                "by this, plus the time that the sending takes.",
    },
    {
        SETTING(rclone_config, PATH),
        .help = "rclone's configuration file, which has the credentials. Empty means rclone's own.",
    },
    {
        SETTING(offsite_retain_backups, INTEGER),
        .initial = "0",
        .help = "As `retain_backups`, for the remote. While this and `offsite_recovery_window` are "
                "0, the remote goes by `retain_backups` and `recovery_window`.",
    },
    {
        SETTING(offsite_recovery_window, TIME),
        .initial = "0",
        .unit = "s",
        .max = 36500 * DAY,
        .help = "As `recovery_window`, for the remote.",
    },

    {
        .section = "Clients",
        SETTING(socket_dir, PATH),
        .change = CHANGE_ON_RESTART,
        .help = "The directory of the Unix socket, `.s.PGSQL.<port>`. Empty means `archive_dir`. "
                "pmwal's commands take any path, but a standby on this host needs one with no "
                "comma and at most 92 bytes.",
    },
    {
        SETTING(port, INTEGER),
        .initial = "5480",
        .change = CHANGE_ON_RESTART,
        .min = 1,
        .max = 65535,
        .help = "The TCP port, which is also part of the socket's name.",
    },
    {
        SETTING(socket_roles, TEXT),
        .initial = "read,push,admin",
        .check = check_roles,
        .help = "The roles of other users that file permissions let open the Unix socket, such as "
                "`postgres`. Root and the daemon's own user always have all three.",
    },
    {
        SETTING(listen_addresses, TEXT),
        .change = CHANGE_ON_RESTART,
        .help = "The host names or addresses on which to take TCP connections, separated by "
                "commas; `*` for all, and empty for none. A TCP client needs an account from "
                "`pmwal user add`.",
    },
    {
        SETTING(max_connections, INTEGER),
        .initial = "200",
        .min = 1,
        .max = 10000,
        .help = "The most sessions over TCP, and as many again on the Unix socket. Commands with "
                "the `admin` role get in beyond that.",
    },
    {
        SETTING(max_message_size, SIZE),
        .initial = "1MB",
        .unit = "kB",
        .min = 2 * CHUNK_SIZE,
        .max = GIB,
        .help = "The largest message that an authenticated client may send. Before that, the "
                "limit is 10,000 bytes.",
    },
    {
        SETTING(authentication_timeout, TIME),
        .initial = "10s",
        .unit = "s",
        .min = 10 * NS_PER_MS,
        .max = DAY,
        .help = "How long a client has from connecting until it is authenticated.",
    },
    {
        SETTING(max_login_failures, INTEGER),
        .initial = "20",
        .max = 100000,
        .help = "How often a minute one address may fail to log in as one user over TCP; as all "
                "users together, ten times that. Beyond it even the right password is refused, "
                "until the rate has dropped. 0 for no limit.",
    },
    {
        SETTING(client_timeout, TIME),
        .initial = "60s",
        .unit = "s",
        .max = DAY,
        .help = "How long a client may stay silent before it is disconnected; 0 for ever. A "
                "standby is pinged after half of it. A change applies to new sessions.",
    },
    {
        SETTING(ssl_cert_file, PATH),
        .help = "The server's certificate and its chain, in PEM. Setting it turns TLS on. A reload "
                "reads the certificate files again.",
    },
    {
        SETTING(ssl_key_file, PATH),
        .help = "The private key, without a passphrase, and closed to other users. Empty means "
                "that `ssl_cert_file` holds it.",
    },
    {
        SETTING(ssl_ca_file, PATH),
        .help = "If set, every TCP client must show a certificate signed by one of these "
                "authorities, as well as its password.",
    },
    {
        SETTING(ssl_required, CHOICE),
        .initial = "remote",
        .choices = ssl_required_names,
        .help = "Which TCP clients must use TLS: `remote` for all but those on loopback, `always`, "
                "or `never`.",
    },

    {
        .section = "Monitoring",
        SETTING(log_level, CHOICE),
        .initial = "info",
        .choices = log_level_names,
        .help = "The least severe messages that are logged.",
    },
    {
        SETTING(metrics_listen, TEXT),
        .change = CHANGE_ON_RESTART,
        .check = check_address,
        .help = "Where to serve Prometheus's `/metrics` and `/health` over HTTP, as `host:port`, "
                "such as `localhost:9480` or `*:9480`. There is no authentication. Empty for none.",
    },
    {0},
};
