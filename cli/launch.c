/* Two processes look after the job. The one that the user started only passes on signals. Its
 * child, the supervisor, starts the ranks and adopts whatever they leave behind, so it can clean up
 * even after `kill -9` of the first. All stay in the terminal's process group. */
#include "launch.h"

#include <dirent.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/process.h"
#include "base/sys.h"
#include "join/door.h"
#include "join/identity.h"
#include "tool.h"

#define SIGNAL_ORPHANED SIGRTMIN

constexpr int64_t grace = 2 * AF_SECOND;

typedef struct rank_process {
    pid_t pid; /* 0 once it has ended */
    af_descriptor exit_mark;
} rank_process;

typedef struct job {
    int size, running, status;
    char name[32];
    int64_t deadline; /* when survivors are killed, or AF_FOREVER */
    sigset_t watched, original;
    rank_process *ranks;
    bool keeps_going, has_success;
} job;

static int exit_status(int wait_status) {
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

static void die_with(pid_t parent, int signal) {
    prctl(PR_SET_PDEATHSIG, signal);
    if (getppid() != parent)
        _exit(1);
}

/* ---- A rank -------------------------------------------------------------------------------- */

static void set_number(const char *name, int value) {
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    setenv(name, text, 1);
}

static bool become_rank(const job *j, int rank, const placement *where) {
    sigprocmask(SIG_SETMASK, &j->original, nullptr);
    setenv(AF_JOB_VARIABLE, j->name, 1);
    set_number(AF_RANK_VARIABLE, rank);
    set_number(AF_SIZE_VARIABLE, j->size);
    if (rank > 0 && !freopen("/dev/null", "r", stdin)) {
        complain("cannot open /dev/null: %m");
        return false;
    }
    return !where || placement_bind(where, rank);
}

/* ---- The supervisor ------------------------------------------------------------------------ */

static void signal_ranks(const job *j, int signal) {
    for (int rank = 0; rank < j->size; rank++)
        if (j->ranks[rank].pid)
            kill(j->ranks[rank].pid, signal);
}

static void note_end(job *j, int rank, int wait_status) {
    j->ranks[rank].pid = 0;
    j->running--;
    af_exit_mark_set(&j->ranks[rank].exit_mark, j->name, rank);
    j->has_success |= exit_status(wait_status) == 0;
    if ((j->status != 0 && !j->keeps_going) || exit_status(wait_status) == 0)
        return;
    j->status = j->status ? j->status : exit_status(wait_status);
    j->deadline = j->keeps_going ? AF_FOREVER : af_now() + grace;
    if (WIFSIGNALED(wait_status))
        complain("rank %d was ended by signal %d (%s)", rank, WTERMSIG(wait_status),
                 strsignal(WTERMSIG(wait_status)));
    else
        complain("rank %d exited with status %d", rank, exit_status(wait_status));
}

/* `first` is the child whose signal came first; any that ended since then come after it. */
static void reap(job *j, pid_t first) {
    int wait_status;
    pid_t pid = waitpid(first, &wait_status, WNOHANG);
    do {
        for (int rank = 0; pid > 0 && rank < j->size; rank++)
            if (j->ranks[rank].pid == pid)
                note_end(j, rank, wait_status);
    } while ((pid = waitpid(-1, &wait_status, WNOHANG)) > 0);
}

static void watch(job *j) {
    while (j->running) {
        int64_t left = j->deadline - af_now();
        if (left <= 0) {
            complain("killing the %d rank%s still running", j->running, j->running > 1 ? "s" : "");
            return;
        }
        siginfo_t info;
        int signal = sigtimedwait(&j->watched, &info,
                                  &(struct timespec){left / AF_SECOND, left % AF_SECOND});
        if (signal == SIGNAL_ORPHANED)
            return;
        if (signal == SIGCHLD)
            reap(j, info.si_pid);
        else if (signal > 0 && info.si_code == SI_QUEUE) /* others reached the whole group */
            signal_ranks(j, signal);
    }
}

static int kill_children(void) {
    int killed = 0;
    DIR *processes = opendir("/proc");
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, nullptr, 10);
        if (pid > 0 && af_get_parent_pid(pid) == getpid())
            killed += kill(pid, SIGKILL) == 0;
    }
    if (processes)
        closedir(processes);
    return killed;
}

/* The children of a killed process come to the supervisor, so this repeats until none are left. */
static void sweep(const job *j) {
    signal_ranks(j, SIGKILL);
    while (waitpid(-1, nullptr, WNOHANG) >= 0) {
        int killed = kill_children();
        if (!killed && waitpid(-1, nullptr, WNOHANG) <= 0)
            return;
        while (killed-- > 0)
            wait(nullptr);
    }
}

static int supervise(job *j, const placement *where, int (*body)(void *), void *context) {
    const pid_t supervisor = getpid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    for (; j->running < j->size; j->running++) {
        pid_t pid = fork();
        if (pid < 0) {
            complain("cannot start rank %d: %m", j->running);
            sweep(j);
            return 1;
        }
        if (pid == 0) {
            die_with(supervisor, SIGKILL);
            return become_rank(j, j->running, where) ? body(context) : 1;
        }
        j->ranks[j->running].pid = pid;
    }
    watch(j);
    sweep(j);
    for (int rank = 0; rank < j->size; rank++)
        af_descriptor_close(&j->ranks[rank].exit_mark);
    return j->keeps_going && j->has_success ? 0 : j->status;
}

/* ---- The first process --------------------------------------------------------------------- */

/* A signal from the terminal has reached the ranks already. */
static int relay_signals(const job *j, pid_t supervisor) {
    int wait_status = 0;
    while (waitpid(supervisor, &wait_status, WNOHANG) == 0) {
        siginfo_t info;
        int signal = sigwaitinfo(&j->watched, &info);
        bool from_terminal = info.si_code == SI_KERNEL && signal != SIGHUP;
        if (signal > 0 && signal != SIGCHLD && !from_terminal)
            sigqueue(supervisor, signal, (union sigval){});
    }
    return exit_status(wait_status);
}

int launch(int ranks, const placement *where, bool keeps_going, int (*body)(void *context),
           void *context) {
    const int signals[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT,
                           SIGTERM, SIGUSR1, SIGUSR2, SIGNAL_ORPHANED};
    job j = {.size = ranks, .deadline = AF_FOREVER, .keeps_going = keeps_going};
    uint64_t random;
    j.ranks = calloc(ranks, sizeof *j.ranks);
    if (!j.ranks || getrandom(&random, sizeof random, 0) != sizeof random) {
        complain("cannot set up the job: %m");
        free(j.ranks);
        return 1;
    }
    snprintf(j.name, sizeof j.name, "%016" PRIx64, random);
    sigemptyset(&j.watched);
    for (size_t i = 0; i < AF_LENGTH(signals); i++)
        sigaddset(&j.watched, signals[i]);
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, there would be no statuses */
    sigprocmask(SIG_BLOCK, &j.watched, &j.original);

    fflush(nullptr);
    const pid_t first = getpid(), supervisor = fork();
    int status = 1;
    if (supervisor < 0) {
        complain("cannot start a process: %m");
    } else if (supervisor > 0) {
        status = relay_signals(&j, supervisor);
    } else {
        die_with(first, SIGNAL_ORPHANED);
        sigset_t broken_pipe; /* a closed standard error must not keep it from cleaning up */
        sigemptyset(&broken_pipe);
        sigaddset(&broken_pipe, SIGPIPE);
        sigprocmask(SIG_BLOCK, &broken_pipe, nullptr);
        status = supervise(&j, where, body, context);
    }
    free(j.ranks);
    return status;
}
