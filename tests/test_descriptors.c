/* Programs that start with a standard stream closed, or that close Allfold's descriptors. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenario.h"

static void check_sum(allfold_comm *comm) {
    scenario_run(comm,
                 (scenario){1, ALLFOLD_ALLREDUCE, ALLFOLD_F32, .op = ALLFOLD_SUM, .count = 70001});
}

static void run_on_hosts(const char *hosts, void (*body)(const job *, int)) {
    job j = hosts ? job_on_hosts(hosts) : job_named(2);
    for (int rank = 0; rank < j.size; rank++)
        job_fork(&j, rank, body);
    job_finish(&j, -1);
}

/* ---- Closed standard streams --------------------------------------------------------------- */

/* Standard error is restored for the checks, which report there. */
static void run_with_closed_streams(const job *j, int rank) {
    const allfold_config config = job_config(j, rank);
    const int saved_stderr = dup(STDERR_FILENO);
    CHECK(saved_stderr >= 0 && close_range(0, STDERR_FILENO, 0) == 0);
    allfold_comm *comm, *copy = nullptr;
    int32_t values[3] = {}, sums[3];
    allfold_status status = allfold_init(&comm, &config);
    status = status ? status : allfold_duplicate(comm, &copy);
    status = status ? status : allfold_alltoall(copy, values, sums, 1, ALLFOLD_I32);
    status = status ? status : allfold_barrier(comm);
    int open_count = 0;
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        open_count += fcntl(fd, F_GETFD) >= 0;
    const bool uses_ucx = getenv("ALLFOLD_LINK");
    const bool is_placeholder = fcntl(STDOUT_FILENO, F_GETFL) == O_PATH;
    CHECK(dup2(saved_stderr, STDERR_FILENO) == STDERR_FILENO);
    OK(status);
    CHECK(uses_ucx ? open_count == 3 && is_placeholder : open_count == 0);
    check_sum(copy);
    OK(allfold_destroy(copy));
    OK(allfold_destroy(comm));
    CHECK(fcntl(STDOUT_FILENO, F_GETFD) < 0 && fcntl(STDERR_FILENO, F_GETFD) >= 0);
}

TEST(closed_standard_streams_stay_closed) {
    run_on_hosts(nullptr, run_with_closed_streams);
    run_on_hosts("aab", run_with_closed_streams);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* UCX hooks the allocator */
    setenv("ALLFOLD_LINK", "ucx", 1);
    setenv("UCX_TLS", "tcp", 1);
    setenv("UCX_NET_DEVICES", "lo", 1);
    run_on_hosts("aab", run_with_closed_streams);
    unsetenv("ALLFOLD_LINK");
#endif
}

/* ---- Reused numbers ------------------------------------------------------------------------ */

typedef enum file_kind { REGULAR_FILE, SOCKET, EPOLL, FILE_KINDS } file_kind;

enum { FILE_BYTES = 16 << 20, FD_LIMIT = 64, USER_EVENT = 4242 };

static file_kind current_kind;

typedef struct user_file {
    int fd, peer_fd;
    char *contents;
} user_file;

/* A file of 'x', a socket with one unread byte, or an epoll instance with one pending event. */
static user_file create_user_file(void) {
    user_file file = {};
    int pair[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    CHECK(write(pair[1], "x", 1) == 1);
    const int socket_fd = fcntl(pair[0], F_DUPFD, FD_LIMIT);
    int fd = socket_fd;
    if (current_kind == REGULAR_FILE) {
        fd = memfd_create("user", 0);
        CHECK(ftruncate(fd, FILE_BYTES) == 0);
        file.contents = mmap(nullptr, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        CHECK(file.contents != MAP_FAILED);
        memset(file.contents, 'x', FILE_BYTES);
    } else if (current_kind == EPOLL) {
        fd = epoll_create1(0);
        CHECK(epoll_ctl(fd, EPOLL_CTL_ADD, socket_fd,
                        &(struct epoll_event){EPOLLIN | EPOLLONESHOT, .data.u64 = USER_EVENT}) ==
              0);
    }
    file.fd = fcntl(fd, F_DUPFD, FD_LIMIT);
    file.peer_fd = fcntl(pair[1], F_DUPFD, FD_LIMIT);
    return file;
}

static void check_all_open(void) {
    for (int fd = STDERR_FILENO + 1; fd < FD_LIMIT; fd++)
        CHECK(fcntl(fd, F_GETFD) >= 0);
}

static void check_unchanged(const user_file *file) {
    char bytes[2];
    struct epoll_event event;
    CHECK(read(file->peer_fd, bytes, 1) < 0 && errno == EAGAIN);
    if (current_kind == REGULAR_FILE) {
        CHECK(lseek(file->fd, 0, SEEK_CUR) == 0 && lseek(file->fd, 0, SEEK_END) == FILE_BYTES);
        for (size_t i = 0; i < FILE_BYTES; i++)
            CHECK(file->contents[i] == 'x');
    } else if (current_kind == SOCKET) {
        CHECK(read(file->fd, bytes, 2) == 1);
    } else {
        CHECK(epoll_wait(file->fd, &event, 1, 0) == 1 && event.data.u64 == USER_EVENT);
    }
}

static void check_in_forked_child(void) {
    int status;
    const pid_t child = fork();
    if (child == 0) {
        check_all_open();
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void replace_all_descriptors(const job *j, int rank) {
    const allfold_config config = job_config(j, rank);
    const user_file file = create_user_file();
    allfold_comm *comm;
    void *buffer, *second_buffer;
    OK(allfold_init(&comm, &config));
    OK(allfold_alloc(comm, 1 << 20, &buffer));
    check_sum(comm);
    if (rank > 0) {
        CHECK(allfold_alloc(comm, 1 << 20, &second_buffer) != ALLFOLD_OK);
        OK(allfold_destroy(comm));
        return;
    }
    for (int fd = STDERR_FILENO + 1; fd < FD_LIMIT; fd++)
        CHECK(dup2(file.fd, fd) == fd);
    check_in_forked_child();
    CHECK(allfold_alloc(comm, 1 << 20, &second_buffer) != ALLFOLD_OK);
    FAILS(SYSTEM, "the program has closed a file descriptor that belongs to Allfold",
          allfold_free(comm, buffer));
    OK(allfold_destroy(comm));
    check_all_open();
    check_unchanged(&file);
}

TEST(reused_descriptors_are_left_alone) {
    for (current_kind = 0; current_kind < FILE_KINDS; current_kind++) {
        run_on_hosts(nullptr, replace_all_descriptors);
        run_on_hosts("ab", replace_all_descriptors);
    }
}

static _Atomic bool *has_failed;

static void wait_after_closing(const job *j, int rank) {
    const allfold_config config = job_config(j, rank);
    allfold_comm *comm;
    OK(allfold_init(&comm, &config));
    check_sum(comm);
    if (rank == 0) {
        CHECK(close_range(STDERR_FILENO + 1, ~0U, 0) == 0);
        FAILS(SYSTEM, "the program has closed a file descriptor", allfold_barrier(comm));
        *has_failed = true;
    }
    while (!*has_failed)
        sleep_ms(1);
    OK(allfold_destroy(comm));
}

TEST(waiting_after_closing_descriptors_fails) {
    has_failed = shared_memory(sizeof *has_failed);
    run_on_hosts(nullptr, wait_after_closing);
    *has_failed = false;
    run_on_hosts("ab", wait_after_closing);
}

RUN_TESTS(T(closed_standard_streams_stay_closed), T(reused_descriptors_are_left_alone),
          T(waiting_after_closing_descriptors_fails))
