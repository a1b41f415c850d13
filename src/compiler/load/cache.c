/* An entry is KEY.so, beside its source in KEY.c. One process builds it, under a lock, in files of
 * its own, and renames them when they are whole. So readers need no lock. */
#include "compiler/load/cache.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/standard_descriptors.h"

typedef struct job {
    const char *source, *command; /* the command is words between blanks, and meets no shell */
    const char *entry;            /* its path, less the suffix */
    const char *work_c, *work_library, *work_log;
    char problem[1200];
    allfold_status status;
} job;

static const char *setting(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && value[strspn(value, " \t\r\n")] ? value : otherwise;
}

/* The flags name the instruction set, so that hosts with different CPUs can share a cache. */
static const char *command_for(context *c) {
    const char *isa = allfold_isa();
    if (!isa)
        fail_with(c, ALLFOLD_ERROR_ARGUMENT, "%s", allfold_last_error());
    const char *flags = !strcmp(isa, "avx512")
                            ? "-mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512"
                        : !strcmp(isa, "avx2") ? "-mavx2"
                                               : "";
    return say(c,
               "%s -std=gnu11 -O2 -fno-fast-math -fno-math-errno -fno-trapping-math "
               "-ffp-contract=off -pipe -fPIC -shared %s",
               setting("CC", "cc"), flags);
}

/* Whoever can write here can run code as this user. */
static bool is_private_folder(const char *path) {
    struct stat s;
    mkdir(path, 0700);
    return stat(path, &s) == 0 && S_ISDIR(s.st_mode) && s.st_uid == geteuid() &&
           !(s.st_mode & 022) && access(path, W_OK) == 0;
}

/* nullptr if there is none that is safe to use. */
static const char *find_cache(context *c) {
    const char *home = setting("HOME", ""),
               *root = setting("XDG_CACHE_HOME", *home ? say(c, "%s/.cache", home) : "");
    if (root[0] != '/')
        return nullptr;
    mkdir(root, 0700);
    const char *folder = say(c, "%s/allfold", root);
    return is_private_folder(folder) ? folder : nullptr;
}

/* ---- Building. Nothing here jumps out, since files and a lock are open. -------------------- */

static bool fail(job *j, allfold_status status, const char *action, const char *what) {
    snprintf(j->problem, sizeof j->problem, "cannot %s %s: %m", action, what);
    j->status = status;
    return false;
}

static bool write_source(job *j) {
    FILE *file = fopen(j->work_c, "we");
    const bool written = file && fputs(j->source, file) >= 0;
    return (file && fclose(file) == 0 && written) ||
           fail(j, ALLFOLD_ERROR_SYSTEM, "write", j->work_c);
}

static void quote_log(job *j) {
    FILE *log = fopen(j->work_log, "re");
    const int length = snprintf(j->problem, 400, "the C compiler has failed: %.300s\n", j->command);
    j->problem[length + (log ? fread(j->problem + length, 1, sizeof j->problem - length - 1, log)
                             : 0)] = '\0';
    j->status = ALLFOLD_ERROR_SYSTEM;
    if (log)
        fclose(log);
}

/* A program that ignores SIGCHLD gets no exit status, so the output must be there too. It goes to
 * the disk before it gets its name, lest a crash leave half a library. */
static bool run_compiler(job *j, char **words) {
    posix_spawn_file_actions_t actions;
    pid_t child;
    int outcome = 0;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, j->work_log,
                                     O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    const int error = posix_spawnp(&child, words[0], &actions, nullptr, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    if ((errno = error))
        return fail(j, ALLFOLD_ERROR_UNSUPPORTED,
                    "run the C compiler, which kernels need and the variable CC names,", words[0]);
    while (waitpid(child, &outcome, 0) < 0 && errno == EINTR) {
    }
    const int library = outcome == 0 ? open(j->work_library, O_RDONLY | O_CLOEXEC) : -1;
    if (library < 0) {
        quote_log(j);
        return false;
    }
    fdatasync(library);
    close(library);
    return true;
}

static char **words_of(context *c, const job *j) {
    char **words = nullptr, *state;
    int count = 0;
    for (char *word = strtok_r((char *)say(c, "%s", j->command), " \t\r\n", &state); word;
         word = strtok_r(nullptr, " \t\r\n", &state))
        APPEND(c, words, count, word);
    const char *const rest[] = {j->work_c, "-o", j->work_library, nullptr};
    for (size_t i = 0; i < AF_LENGTH(rest); i++)
        APPEND(c, words, count, (char *)rest[i]);
    return words;
}

static void *build_entry(context *c, job *j, const char *library, bool stays) {
    uint64_t nonce; /* hosts may share the folder, and its locks may not reach them */
    if (getentropy(&nonce, sizeof nonce) != 0)
        nonce = (uint64_t)gettid();
    const char *work = say(c, "%s-%016" PRIx64, j->entry, nonce),
               *source = say(c, "%s.c", j->entry), *lock_path = say(c, "%s.lock", j->entry);
    j->work_c = say(c, "%s.c", work), j->work_library = say(c, "%s.so", work),
    j->work_log = say(c, "%s.log", work);
    char **words = words_of(c, j);

    const unsigned reserved = af_reserve_standard_descriptors();
    const int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    while (flock(lock, LOCK_EX) != 0 && errno == EINTR) {
    }
    void *handle = dlopen(library, RTLD_NOW);
    if (!handle && write_source(j) && run_compiler(j, words)) {
        rename(j->work_c, source);
        if (rename(j->work_library, library) != 0) {
            fail(j, ALLFOLD_ERROR_SYSTEM, "make", library);
        } else if (!(handle = dlopen(library, RTLD_NOW))) {
            snprintf(j->problem, sizeof j->problem, "cannot load the kernels: %s", dlerror());
            j->status = ALLFOLD_ERROR_SYSTEM;
        }
    }
    const char *const litter[] = {j->work_c, j->work_library, j->work_log,
                                  lock_path, source,          library};
    for (size_t i = 0; i < AF_LENGTH(litter) - 2 * stays; i++)
        unlink(litter[i]);
    flock(lock, LOCK_UN); /* a child that was forked meanwhile has the descriptor too */
    close(lock);
    af_release_standard_descriptors(reserved);
    return handle;
}

void *load_c(context *c, const char *source) {
    job j = {source, .command = command_for(c)};
    const char *cache = find_cache(c);
    char *temporary = (char *)say(c, "%s/allfold-XXXXXX", setting("TMPDIR", "/tmp"));
    if (!cache && !mkdtemp(temporary))
        fail_with(c, ALLFOLD_ERROR_SYSTEM, "there is no private cache, and %s cannot be made: %m",
                  temporary);
    j.entry = say(c, "%s/%016" PRIx64 "%016" PRIx64, cache ? cache : temporary,
                  af_hash_text(af_hash_text(1, j.command), source),
                  af_hash_text(af_hash_text(2, source), j.command));
    const char *library = say(c, "%s.so", j.entry);
    void *handle = dlopen(library, RTLD_NOW);
    handle = handle ? handle : build_entry(c, &j, library, cache != nullptr);
    if (!cache)
        rmdir(temporary);
    if (!handle)
        fail_with(c, j.status, "%s", j.problem);
    return handle;
}
