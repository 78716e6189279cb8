/* Notes what a process looks at, and then lets it. Loaded ahead of the C library, it sees shells,
 * Python and native code alike. Where the probe redirects Python's writes, it also has native code
 * read them from there.
 *
 * It appends to the file that AUTOTUNE_READS names. A record is a letter, a name and a zero byte,
 * and `uses.rs` reads them. It takes no lock and no memory, because it runs between fork and exec
 * and inside allocators. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

enum Kind {
    READ = 'r', WROTE = 'w', CREATED = 'c', UPDATED = 'u', MOVED = 't', LISTED = 'l', FOUND = 'f',
    MEASURED = 's', MISSED = 'm', VARIABLE = 'v', READ_BY_A_SHELL = 'x', SHELL_LINE = '$',
};

/* From this many files of one type, a folder is a dataset, and is compared as a whole. */
enum { CROWD = 65, SLOTS = 1 << 16 };

#define LOG_VARIABLE "AUTOTUNE_READS"
/* The guard knows these flags, and does not stop to judge each record. */
#define NOTING_A_READ (O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NOFOLLOW)

static char log_path[PATH_MAX], shadow[PATH_MAX];
static const char *own_file;
static char probe[PATH_MAX];
static bool is_a_shell;
/* Both tables forget on a collision, which costs only a repeated record. */
static uint64_t noted[SLOTS];
static struct Crowd { uint64_t key; unsigned count; } crowds[SLOTS / 16];

static uint64_t hash(uint64_t state, const char *text, size_t length) {
    while (length--) state = (state ^ (unsigned char)*text++) * 0x100000001b3;
    return state ^ state >> 29;
}

/* A log with a gap would let a trial outlive a change. Removing it takes no room and no descriptor. */
static void give_up(void) { syscall(SYS_unlinkat, AT_FDCWD, log_path, 0); }

static bool append_to(const char *path, int flags, const char *record) {
    long length = strlen(record) + 1;
    /* No descriptor is kept, because programs close those that they do not know. */
    long file = syscall(SYS_openat, AT_FDCWD, path, flags | NOTING_A_READ, 0600);
    bool is_written = file >= 0 && syscall(SYS_write, file, record, length) == length;
    if (file >= 0) syscall(SYS_close, file);
    return is_written;
}

/* Says whether the record was new. Listings are counted, since the probe takes back an import's. */
static bool append(const char *record) {
    uint64_t key = hash(1, record, strlen(record));
    if (noted[key % SLOTS] == key && *record != LISTED) return false;
    noted[key % SLOTS] = key;
    if (!append_to(log_path, 0, record)) give_up();
    return true;
}

static bool is_among(const char *word, const char *const *words) {
    while (*words && strcmp(word, *words)) words++;
    return *words;
}

/* The files of this type in this folder. Code and settings are never a crowd. */
static struct Crowd *crowd_of(const char *record) {
    static const char *const code[] = {".py", ".pyc", ".so", ".sh", ".yaml", ".yml", NULL};
    const char *name = strrchr(record, '/') + 1, *type = strrchr(name, '.');
    if (*record == LISTED || *record == MOVED || (type && is_among(type, code))) return NULL;
    uint64_t key = hash(1, record, name - record);
    if (type && type != name) key = hash(key, type, strlen(type));
    struct Crowd *crowd = &crowds[key % (SLOTS / 16)];
    if (crowd->key != key) *crowd = (struct Crowd){key, 0};
    return crowd;
}

/* Puts the path of an open folder in `into`, and gives its length. */
static long locate(int folder, char *into) {
    if (folder == AT_FDCWD) return syscall(SYS_getcwd, into, PATH_MAX) - 1;
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
    return syscall(SYS_readlinkat, AT_FDCWD, link, into, PATH_MAX);
}

static bool make_absolute(int folder, const char *path, char *into) {
    long start = *path == '/' ? 0 : locate(folder, into);
    if (start < 0 || start + strlen(path) + 2 > PATH_MAX) return false;
    if (start > 0) into[start++] = '/';
    strcpy(into + start, path);
    return *into == '/';
}

static bool is_installed(const char *path) {
    return strstr(path, "/site-packages/") || strstr(path, "/dist-packages/");
}

static void note(enum Kind kind, int folder, const char *path) {
    if (!*log_path || !path || !*path) return;
    /* An import looks in many places, and the list of installed packages stands for them all. */
    if (strchr("lfsm", kind) && is_installed(path) && !strstr(path, ".so")) return;
    int error = errno;
    char record[PATH_MAX + 2] = {kind};
    if (make_absolute(folder, path, record + 1)) {
        struct Crowd *crowd = crowd_of(record);
        if (!crowd) append(record);
        else if (crowd->count < CROWD) crowd->count += append(record);
    } else if (kind != MISSED) {
        give_up();
    }
    errno = error;
}

static void looked(enum Kind kind, bool worked, int folder, const char *path) {
    if (worked && kind == READ && is_a_shell) note(READ_BY_A_SHELL, folder, path);
    if (worked) note(kind, folder, path);
    else if (errno == ENOENT && kind != WROTE && kind != CREATED) note(MISSED, folder, path);
    else if (errno == EEXIST) note(FOUND, folder, path);
}

static enum Kind kind_of(int flags) {
    if (flags & (O_PATH | O_DIRECTORY)) return FOUND;
    if (flags & (O_TRUNC | O_EXCL)) return flags & O_EXCL ? CREATED : WROTE;
    return (flags & O_ACCMODE) == O_WRONLY ? UPDATED : READ;
}

static bool exists(const char *path) { return !syscall(SYS_faccessat, AT_FDCWD, path, F_OK); }

/* The probe's copy of `path` if it has one, and otherwise `path`. */
static const char *shadowed(int folder, const char *path, char *copy) {
    if (!*shadow || !path || !*path || is_installed(path)) return path;
    int error = errno, open_folder = -1;
    char whole[PATH_MAX + 2], *rest = NULL;
    /* Copies go by a path without links, so as much of this one as exists is resolved. */
    if (make_absolute(folder, path, whole)) rest = whole + strlen(whole);
    while (rest && open_folder < 0 && (rest = memrchr(whole, '/', rest - whole))) {
        *rest = 0;
        open_folder = syscall(SYS_openat, AT_FDCWD, *whole ? whole : "/", O_PATH | O_CLOEXEC);
        *rest = '/';
    }
    if (open_folder >= 0) {
        char *end = stpcpy(copy, shadow);
        long length = locate(open_folder, end);
        syscall(SYS_close, open_folder);
        strcpy(end + (length > 1 ? length : 0), rest);
        /* A folder's copy holds only what is new in it. */
        char *last = copy + strlen(copy);
        bool is_folder = exists(strcat(copy, "/"));
        *last = 0;
        if (length > 0 && (is_folder ? !exists(whole) : exists(copy))) path = copy;
    }
    errno = error;
    return path;
}
#define SHADOWED(folder, path) shadowed(folder, path, (char *)__builtin_alloca(*shadow ? 3 * PATH_MAX + 8 : 1))

static char *variable(char *const *variables, const char *name) {
    size_t length = strlen(name);
    for (char *const *each = variables; length && each && *each; each++)
        if (!strncmp(*each, name, length) && (*each)[length] == '=') return *each + length + 1;
    return NULL;
}

static void copy_variable(const char *name, char *into) {
    const char *value = variable(environ, name);
    if (value && strlen(value) < PATH_MAX) strcpy(into, value);
}

__attribute__((constructor)) static void begin(int count, char **words) {
    copy_variable(LOG_VARIABLE, log_path);
    copy_variable("AUTOTUNE_SHADOW", shadow);
    copy_variable("AUTOTUNE_PROBE_CODE", probe);
    static const char *const shells[] = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", NULL};
    is_a_shell = *log_path && is_among(program_invocation_short_name, shells);
    for (int at = 1; is_a_shell && at < count; at++) {
        char record[strlen(words[at]) + 2];
        *record = SHELL_LINE;
        if (strchr(strcpy(record + 1, words[at]), '$')) append(record);
    }
    Dl_info library;
    if (dladdr(log_path, &library)) own_file = library.dli_fname;
    note(READ, AT_FDCWD, (const char *)getauxval(AT_EXECFN));
}

/* Defines the C library's function `name` under another name in C, so that no header's macro or
 * inline version is in the way. In its body, `NEXT(name)` is the one that it hides. */
#define WATCH(type, name, ...)                                                                     \
    static type (*next_##name)(__VA_ARGS__);                                                       \
    __attribute__((visibility("default"))) type watch_##name(__VA_ARGS__) __asm__(#name);          \
    type watch_##name(__VA_ARGS__)
#define NEXT(name) (next_##name ?: (next_##name = dlsym(RTLD_NEXT, #name)))
/* A program may try a function that its C library is too old to have, once it finds ours. */
#define CALL(name, parameters) (NEXT(name) ? next_##name parameters : (errno = ENOSYS, -1))

/* For a function that takes a path, and fails with -1. */
#define PLAIN(name, kind, folder, parameters, ...)                                                 \
    WATCH(int, name, __VA_ARGS__) {                                                                \
        int result = CALL(name, parameters);                                                       \
        looked(kind, result >= 0, folder, path);                                                   \
        return result;                                                                             \
    }

#define FOR_READING(folder) (flags & (O_ACCMODE | O_CREAT) ? path : SHADOWED(folder, path))
#define OPEN(name, folder, parameters, ...)                                                        \
    WATCH(int, name, __VA_ARGS__, int flags, ...) {                                                \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        int mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0;    \
        va_end(rest);                                                                              \
        const char *found = FOR_READING(folder);                                                   \
        int result = NEXT(name) parameters;                                                        \
        looked(kind_of(flags), result >= 0, folder, path);                                         \
        return result;                                                                             \
    }

#define FOPEN(name)                                                                                \
    WATCH(void *, name, const char *path, const char *mode) {                                      \
        int flags = *mode == 'r' ? 0 : *mode == 'a' ? O_CREAT : O_TRUNC;                           \
        flags |= strchr(mode, '+') ? O_RDWR : flags ? O_WRONLY : O_RDONLY;                         \
        void *result = NEXT(name)(FOR_READING(AT_FDCWD), mode);                                    \
        looked(kind_of(flags), result, AT_FDCWD, path);                                            \
        return result;                                                                             \
    }

/* Programs built before glibc 2.33 call `old`, which later versions hide from `dlsym`. */
#define STAT(name, old, found)                                                                     \
    PLAIN(name, MEASURED, AT_FDCWD, (found, into), const char *path, void *into)                   \
    WATCH(int, old, int version, const char *path, void *into) {                                   \
        int result = NEXT(old) ? next_##old(version, found, into) : NEXT(name)(found, into);       \
        looked(MEASURED, result >= 0, AT_FDCWD, path);                                             \
        return result;                                                                             \
    }

/* What is read at the new name depends on what was at the old one. */
#define MOVE(name, old_folder, folder, parameters, ...)                                            \
    WATCH(int, name, __VA_ARGS__) {                                                                \
        int result = CALL(name, parameters);                                                       \
        looked(MOVED, result >= 0, old_folder, old);                                               \
        looked(WROTE, result >= 0, folder, path);                                                  \
        return result;                                                                             \
    }

#define PATH const char *path
#define HERE AT_FDCWD
OPEN(open, HERE, (found, flags, mode), PATH)
OPEN(open64, HERE, (found, flags, mode), PATH)
OPEN(openat, at, (at, found, flags, mode), int at, PATH)
OPEN(openat64, at, (at, found, flags, mode), int at, PATH)
PLAIN(__open_2, kind_of(flags), HERE, (FOR_READING(HERE), flags), PATH, int flags)
PLAIN(__open64_2, kind_of(flags), HERE, (FOR_READING(HERE), flags), PATH, int flags)
FOPEN(fopen)
FOPEN(fopen64)
STAT(stat, __xstat, SHADOWED(HERE, path))
STAT(stat64, __xstat64, SHADOWED(HERE, path))
/* The probe tells its copies from the real files by these. */
STAT(lstat, __lxstat, path)
STAT(lstat64, __lxstat64, path)
PLAIN(fstatat, MEASURED, at, (at, path, into, flags), int at, PATH, void *into, int flags)
PLAIN(fstatat64, MEASURED, at, (at, path, into, flags), int at, PATH, void *into, int flags)
PLAIN(statx, MEASURED, at, (at, SHADOWED(at, path), flags, mask, into), int at, PATH, int flags, int mask, void *into)
PLAIN(access, FOUND, HERE, (SHADOWED(HERE, path), mode), PATH, int mode)
PLAIN(faccessat, FOUND, at, (at, SHADOWED(at, path), mode, flags), int at, PATH, int mode, int flags)
PLAIN(mkdir, CREATED, HERE, (path, mode), PATH, unsigned mode)
PLAIN(mkdirat, CREATED, at, (at, path, mode), int at, PATH, unsigned mode)
MOVE(rename, HERE, HERE, (old, path), const char *old, PATH)
MOVE(link, HERE, HERE, (old, path), const char *old, PATH)
MOVE(renameat, from, at, (from, old, at, path), int from, const char *old, int at, PATH)
MOVE(renameat2, from, at, (from, old, at, path, flags), int from, const char *old, int at, PATH, int flags)
MOVE(linkat, from, at, (from, old, at, path, flags), int from, const char *old, int at, PATH, int flags)

/* What is read through a new link is the trial's own by its name, so its target stands for that. */
WATCH(int, symlinkat, const char *target, int at, PATH) {
    int result = NEXT(symlinkat)(target, at, path);
    char beside[strlen(path) + strlen(target) + 1], *slash = strrchr(strcpy(beside, path), '/');
    strcpy(slash && *target != '/' ? slash + 1 : beside, target);
    if (result >= 0) note(MOVED, at, beside);
    looked(CREATED, result >= 0, at, path);
    return result;
}

WATCH(int, symlink, const char *target, PATH) { return watch_symlinkat(target, HERE, path); }

WATCH(ssize_t, readlink, PATH, char *into, size_t size) {
    ssize_t result = NEXT(readlink)(path, into, size);
    looked(MEASURED, result >= 0, HERE, path);
    return result;
}

WATCH(void *, opendir, PATH) {
    void *result = NEXT(opendir)(SHADOWED(HERE, path));
    looked(LISTED, result, HERE, path);
    return result;
}

WATCH(void *, fdopendir, int folder) {
    note(LISTED, folder, ".");
    return NEXT(fdopendir)(folder);
}

/* A program that is started with variables of its own is watched too. And one that is given its own
 * PYTHONPATH keeps the probe. `room` and `text` take the new list. */
static char *const *watched(char *const *given, char **room, char *text) {
    if (!*log_path || !own_file) return given;
    const char *modules = variable(given, "PYTHONPATH") ?: "";
    bool loses_probe = *probe && variable(given, "AUTOTUNE_PROBE_CODE") && !strstr(modules, probe);
    char **next = room;
    for (char *const *each = given; each && *each; each++)
        if (!loses_probe || strncmp(*each, "PYTHONPATH=", 11)) *next++ = *each;
    if (loses_probe) text += 1 + sprintf(*next++ = text, "PYTHONPATH=%s%s%s", probe, *modules ? ":" : "", modules);
    if (!variable(given, LOG_VARIABLE)) {
        text += 1 + sprintf(*next++ = text, LOG_VARIABLE "=%s", log_path);
        if (variable(given, "LD_PRELOAD")) give_up();
        else sprintf(*next++ = text, "LD_PRELOAD=%s", own_file);
    }
    *next = NULL;
    return room;
}

#define START(name, call, ...)                                                                     \
    WATCH(int, name, __VA_ARGS__) {                                                                \
        char *const *all = given;                                                                  \
        size_t count = 0;                                                                          \
        while (all && all[count]) count++;                                                         \
        char *room[count + 4], text[4 * PATH_MAX + strlen(variable(all, "PYTHONPATH") ?: "")];     \
        all = watched(all, room, text);                                                            \
        return call;                                                                               \
    }

#define WORDS char *const *words
#define GIVEN char *const *given
START(execve, NEXT(execve)(path, words, all), PATH, WORDS, GIVEN)
START(posix_spawn, NEXT(posix_spawn)(pid, path, actions, how, words, all), int *pid, PATH, void *actions, void *how, WORDS, GIVEN)
#define given environ
START(execv, NEXT(execve)(path, words, all), PATH, WORDS)
START(execvp, execvpe(path, words, all), PATH, WORDS)

/* Beside the log, so that the guard can name the host that it refuses. */
WATCH(int, getaddrinfo, const char *name, const char *service, const void *hints, struct addrinfo **found) {
    int result = NEXT(getaddrinfo)(name, service, hints, found);
    char path[PATH_MAX + 8], record[INET6_ADDRSTRLEN + NI_MAXHOST + 2];
    strcpy(stpcpy(path, log_path), ".hosts");
    for (struct addrinfo *each = result || !name || !*log_path ? NULL : *found; each; each = each->ai_next)
        if (!getnameinfo(each->ai_addr, each->ai_addrlen, record, INET6_ADDRSTRLEN, NULL, 0, NI_NUMERICHOST))
            append_to(path, O_CREAT, strncat(strcat(record, " "), name, NI_MAXHOST));
    return result;
}

__attribute__((visibility("default"))) char *getenv(const char *name) {
    char record[128] = {VARIABLE};
    if (*log_path && strlen(name) < sizeof record - 1) {
        int error = errno;
        append(strcat(record, name));
        errno = error;
    }
    return variable(environ, name);
}
