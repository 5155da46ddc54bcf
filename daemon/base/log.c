#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <syslog.h>

#include "base/text.h"

#define MESSAGE_MAX 2048
#define QUEUE_SIZE (64 * KIB)
/* A reader that has stopped reading must not keep the daemon from exiting. */
#define STOP_TIMEOUT_S 2

static const struct {
    const char *label;
    int priority;
} levels[] = {
    [LEVEL_DEBUG] = {"DEBUG", LOG_DEBUG},
    [LEVEL_INFO] = {"LOG", LOG_INFO},
    [LEVEL_WARNING] = {"WARNING", LOG_WARNING},
    [LEVEL_ERROR] = {"ERROR", LOG_ERR},
};

static struct {
    _Atomic enum log_level level;
    atomic_bool to_journal;
    pthread_t writer;
    pthread_mutex_t lock; /* guards the rest, and is never held across a write */
    pthread_cond_t changed;
    bool queueing;
    size_t dropped;
    size_t used;
    char queue[QUEUE_SIZE];
} logger = {
    .level = LEVEL_INFO,
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .changed = PTHREAD_COND_INITIALIZER,
};

struct entry {
    size_t length;
    char text[3 * MESSAGE_MAX];
};

static void write_out(const char *text, size_t size)
{
    while (size > 0) {
        ssize_t n = TEMP_FAILURE_RETRY(write(STDERR_FILENO, text, size));
        if (n <= 0)
            return;
        text += n;
        size -= (size_t)n;
    }
}

/* The journal stamps lines itself, and reads a priority from their start. */
static void add_line(struct entry *entry, enum log_level level, const char *label, const char *text)
{
    char *to = entry->text + entry->length;
    if (logger.to_journal) {
        to += sprintf(to, "<%d>", levels[level].priority);
    } else {
        struct timespec now;
        struct tm utc;
        clock_gettime(CLOCK_REALTIME, &now);
        to += strftime(to, 32, "%F %T", gmtime_r(&now.tv_sec, &utc));
        to += sprintf(to, ".%03d UTC ", (int)(now.tv_nsec / NS_PER_MS));
    }
    to += sprintf(to, "%s: ", label);
    to += escape_controls(to, MESSAGE_MAX, text);
    *to++ = '\n';
    entry->length = (size_t)(to - entry->text);
}

static bool enqueue(const struct entry *entry)
{
    HOLD(&logger.lock);
    if (!logger.queueing)
        return false;
    if (logger.used + entry->length > QUEUE_SIZE) {
        logger.dropped++;
        return true;
    }
    memcpy(logger.queue + logger.used, entry->text, entry->length);
    logger.used += entry->length;
    pthread_cond_signal(&logger.changed);
    return true;
}

static void emit(enum log_level level, const char *message, const char *hint)
{
    if (level < logger.level)
        return;
    int saved = errno;
    struct entry entry = {0};
    add_line(&entry, level, levels[level].label, message);
    if (hint[0])
        add_line(&entry, level, "HINT", hint);
    if (!enqueue(&entry))
        write_out(entry.text, entry.length);
    errno = saved;
}

void log_message(enum log_level level, const char *format, ...)
{
    char message[MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    emit(level, message, "");
}

void log_report(enum log_level level, const struct error *err)
{
    emit(level, err->message, err->hint);
}

void log_set_level(enum log_level level)
{
    logger.level = level;
}

/* Waits for lines and takes them all. Gives none once the log has stopped. */
static size_t dequeue(char *batch, size_t *dropped)
{
    HOLD(&logger.lock);
    while (logger.queueing && logger.used == 0)
        pthread_cond_wait(&logger.changed, &logger.lock);
    size_t size = logger.used;
    memcpy(batch, logger.queue, size);
    *dropped = logger.dropped;
    logger.used = logger.dropped = 0;
    return size;
}

static void *write_queue(void *unused)
{
    char batch[QUEUE_SIZE];
    for (size_t size, dropped; (size = dequeue(batch, &dropped)) > 0;) {
        write_out(batch, size);
        if (dropped > 0)
            log_message(LEVEL_WARNING, "dropped %zu messages while the log was blocked", dropped);
    }
    return unused;
}

static bool stderr_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char own[48];
    if (!stream || fstat(STDERR_FILENO, &status) != 0)
        return false;
    snprintf(own, sizeof(own), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return strcmp(stream, own) == 0;
}

bool log_start(struct error *err)
{
    tzset(); /* else the first time stamp would read a file */
    logger.to_journal = stderr_is_journal();
    HOLD(&logger.lock);
    if ((errno = pthread_create(&logger.writer, NULL, write_queue, NULL)) != 0)
        return fail_errno(err, "could not start the log's thread");
    pthread_setname_np(logger.writer, "pmwal log");
    logger.queueing = true;
    return true;
}

void log_stop(void)
{
    {
        HOLD(&logger.lock);
        if (!logger.queueing)
            return;
        logger.queueing = false;
        pthread_cond_signal(&logger.changed);
    }
    struct timespec deadline = {.tv_sec = time(NULL) + STOP_TIMEOUT_S};
    if (pthread_timedjoin_np(logger.writer, NULL, &deadline) != 0)
        pthread_detach(logger.writer);
}
