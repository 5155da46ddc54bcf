/* Every setting's value. A plain struct, so that a thread takes a copy and needs no lock. */
#pragma once

#include "archive/codec.h"
#include "base/log.h"
#include "medium/medium.h"

#define SETTING_TEXT_MAX 4096
#define SETTING_NAME_MAX 64

#define BUSY_POLL_AUTO (-1)

enum ssl_required {
    SSL_REQUIRED_REMOTE,
    SSL_REQUIRED_ALWAYS,
    SSL_REQUIRED_NEVER,
};

/* Times are in nanoseconds, and sizes in bytes. */
struct settings {
    char archive_dir[DIRECTORY_MAX];
    char ring_path[DIRECTORY_MAX];
    char mirror_ring_path[DIRECTORY_MAX];
    uint64_t ring_size;
    enum persist persist;
    int64_t device_check_interval;
    struct compression compression;

    bool stream;
    char primary_conninfo[SETTING_TEXT_MAX];
    char slot[SETTING_NAME_MAX];
    char application_name[SETTING_NAME_MAX];
    int64_t stall_timeout;
    int64_t primary_timeout;        /* silence from the primary, and the limit for each command */
    int64_t primary_check_interval; /* 0 for never */
    int64_t status_interval;        /* 0: report only what has changed */
    int64_t busy_poll;              /* BUSY_POLL_AUTO, 0 for off, or a time */
    bool report_apply;              /* report the flush position as applied too */

    char peers[SETTING_TEXT_MAX]; /* see config/peers.h */

    char backup_dir[DIRECTORY_MAX];
    int64_t backup_interval; /* 0 for never */
    char backup_source[320];
    struct compression backup_compression;
    char backup_bindir[DIRECTORY_MAX];
    int retain_backups; /* with both of these 0, all are kept */
    int64_t recovery_window;

    int64_t retain_time; /* 0 for none, as for retain_size and forward_timeout */
    uint64_t retain_size;
    char forward_command[SETTING_TEXT_MAX];
    int64_t forward_timeout;

    char offsite[DIRECTORY_MAX];
    int64_t offsite_interval;
    char rclone_config[DIRECTORY_MAX];
    int offsite_retain_backups; /* with both of these 0, the store's own rules apply */
    int64_t offsite_recovery_window;

    char socket_dir[DIRECTORY_MAX];
    int port;
    char socket_roles[SETTING_NAME_MAX];
    char listen_addresses[DIRECTORY_MAX];
    int max_connections;
    uint64_t max_message_size;
    int64_t authentication_timeout;
    int max_login_failures; /* a minute; 0 for no limit */
    int64_t client_timeout; /* 0 for none */
    char ssl_cert_file[DIRECTORY_MAX];
    char ssl_key_file[DIRECTORY_MAX];
    char ssl_ca_file[DIRECTORY_MAX];
    enum ssl_required ssl_required;

    enum log_level log_level;
    char metrics_listen[320];
};
