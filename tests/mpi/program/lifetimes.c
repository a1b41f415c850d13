/* Test cases for the creation and destruction of communicators and sessions. All use 3 ranks,
 * except those with threads and with a descriptor limit, which use 2. */
#include <pthread.h>
#include <sys/resource.h>

#include "support.h"

/* Splits `parent` 2 + 1, which reuses the most recently freed handle with other members. */
static void check_split(MPI_Comm parent, int single_rank) {
    MPI_Comm part;
    MPI_Comm_split(parent, world_rank == single_rank, 0, &part);
    check_rank_sum(part);
    MPI_Comm_free(&part);
}

static void test_handle_reuse(void) {
    int descriptor_count = 0;
    for (int i = 0; i < 30; i++) {
        MPI_Comm part, duplicate;
        MPI_Comm_split(MPI_COMM_WORLD, world_rank == i % 3, -world_rank, &part);
        check_rank_sum(part);
        MPI_Comm_dup(part, &duplicate);
        MPI_Comm_free(&part);
        check_rank_sum(duplicate);
        (i % 2 ? MPI_Comm_free : MPI_Comm_disconnect)(&duplicate);
        descriptor_count = i == 9 ? count_open_descriptors() : descriptor_count;
    }
    CHECK(count_open_descriptors() <= descriptor_count);
}

/* ---- Attribute callbacks ------------------------------------------------------------------- */

static int callback_count;

/* `other_comm` points to a second communicator to reduce on and free, or is nullptr. */
static int reduce_on_deletion(MPI_Comm comm, int, void *other_comm, void *) {
    check_rank_sum(comm);
    if (other_comm) {
        MPI_Comm_free(other_comm);
        check_split(comm, 2);
        check_rank_sum(comm);
    }
    callback_count++;
    return MPI_SUCCESS;
}

static void set_attribute(MPI_Comm comm, MPI_Comm_delete_attr_function *callback, void *value) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, callback, &key, nullptr);
    MPI_Comm_set_attr(comm, key, value);
    MPI_Comm_free_keyval(&key);
}

typedef enum attribute_order { SET_FIRST, SET_LAST, DIFFERS_BY_RANK, NO_CALL } attribute_order;

/* `order` relates setting the attribute to the first reduction, and so orders the callbacks. */
static MPI_Comm create_comm_with_callback(attribute_order order, MPI_Comm *other_comm) {
    MPI_Comm comm;
    const bool is_set_first = order == SET_FIRST || (order == DIFFERS_BY_RANK && world_rank == 1);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    if (is_set_first)
        set_attribute(comm, reduce_on_deletion, other_comm);
    if (order != NO_CALL)
        check_rank_sum(comm);
    if (!is_set_first)
        set_attribute(comm, reduce_on_deletion, other_comm);
    return comm;
}

static void test_delete_callbacks(void) {
    for (int i = 0; i < 8; i++) {
        MPI_Comm comm = create_comm_with_callback(i / 2, nullptr);
        (i % 2 ? MPI_Comm_free : MPI_Comm_disconnect)(&comm);
        CHECK(callback_count == i + 1);
        check_split(MPI_COMM_WORLD, 2);
    }
    MPI_Comm inner_comm = create_comm_with_callback(SET_FIRST, nullptr);
    MPI_Comm outer_comm = create_comm_with_callback(SET_FIRST, &inner_comm);
    MPI_Comm_free(&outer_comm);
    CHECK(callback_count == 10);
    check_split(MPI_COMM_WORLD, 2);
}

/* MPICH runs the callbacks of rank 0 only when its request is freed. With MPI_THREAD_MULTIPLE it
 * then holds a lock that its own collectives need, so this uses MPI_Init. */
static void test_deferred_delete_callbacks(void) {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    for (attribute_order order = SET_FIRST; order <= NO_CALL; order++) {
        MPI_Comm comm = create_comm_with_callback(order, nullptr);
        MPI_Request request;
        if (world_rank == 0)
            MPI_Recv_init(&(int){}, 1, MPI_INT, 1, 0, comm, &request);
        MPI_Comm_free(&comm);
        if (world_rank == 0)
            MPI_Request_free(&request);
        CHECK(callback_count == (int)order + 1);
        check_split(MPI_COMM_WORLD, 2);
    }
    MPI_Finalize();
}

static int fail_first_deletion(MPI_Comm, int, void *, void *) {
    return callback_count++ ? MPI_SUCCESS : MPI_ERR_OTHER;
}

/* MPI keeps the communicator when a callback fails. */
static void test_failed_delete_callback(void) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    set_attribute(comm, fail_first_deletion, nullptr);
    check_rank_sum(comm);
    MPI_Comm handle = comm;
    CHECK(MPI_Comm_free(&handle) != MPI_SUCCESS);
    check_rank_sum(comm);
    CHECK(MPI_Comm_free(&comm) == MPI_SUCCESS);
    check_split(MPI_COMM_WORLD, 2);
}

static int reduce_on_world(MPI_Comm, int, void *, void *) {
    check_rank_sum(MPI_COMM_WORLD);
    check_split(MPI_COMM_WORLD, 2);
    callback_count++;
    return MPI_SUCCESS;
}

/* The callback makes the program's first reduction. */
static void test_finalize_callback(void) {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    set_attribute(MPI_COMM_SELF, reduce_on_world, nullptr);
    MPI_Finalize();
    CHECK(callback_count == 1);
}

/* MPICH also deletes the attributes of MPI_COMM_WORLD while it can still communicate. */
static void test_world_delete_callback(void) {
    set_attribute(MPI_COMM_WORLD, reduce_on_deletion, nullptr);
    check_rank_sum(MPI_COMM_WORLD);
}

/* ---- Sessions ------------------------------------------------------------------------------ */

#ifdef MPI_SESSION_NULL

static MPI_Comm open_session(MPI_Session *session) {
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session);
    MPI_Group_from_session_pset(*session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    MPI_Comm_rank(comm, &world_rank);
    return comm;
}

static void close_session(MPI_Session *session, MPI_Comm comm) {
    check_rank_sum(comm);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(session);
}

static void test_consecutive_sessions(void) {
    for (int i = 0; i < 3; i++) {
        MPI_Session session;
        MPI_Comm comm = open_session(&session);
        check_split(comm, 1 + i % 2);
        close_session(&session, comm);
    }
}

/* The last MPI_Session_finalize drops the communicators that the program has not freed. */
static void test_session_with_unfreed_comms(void) {
    for (int i = 0; i < 3; i++) {
        MPI_Session session;
        MPI_Comm comm = open_session(&session), part;
        MPI_Comm_split(comm, world_rank == i, 0, &part);
        check_rank_sum(part);
        check_rank_sum(comm);
        MPI_Session_finalize(&session);
    }
}

static void test_overlapping_sessions(void) {
    MPI_Session first_session, second_session;
    MPI_Init(nullptr, nullptr);
    MPI_Comm first_comm = open_session(&first_session), second_comm = open_session(&second_session);
    check_rank_sum(MPI_COMM_WORLD);
    check_rank_sum(second_comm);
    close_session(&first_session, first_comm);
    check_rank_sum(MPI_COMM_WORLD);
    close_session(&second_session, second_comm);
    check_rank_sum(MPI_COMM_WORLD);
    MPI_Finalize();
}

#endif

/* ---- Resources and threads ----------------------------------------------------------------- */

static void test_descriptor_limit(void) {
    MPI_Comm duplicates[40];
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    if (world_rank == 1)
        limit.rlim_cur = 2 * (rlim_t)count_open_descriptors() + 20;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    for (int i = 0; i < ARRAY_LENGTH(duplicates); i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &duplicates[i]);
        check_rank_sum(duplicates[i]);
    }
}

/* Handles move between the threads, as one frees a communicator and another creates one. */
static void *reduce_in_thread(void *parent) {
    for (int i = 0; i < 5; i++) {
        MPI_Comm duplicate;
        MPI_Comm_dup(*(MPI_Comm *)parent, &duplicate);
        for (int call = 0; call < 30; call++) {
            check_rank_sum(duplicate);
            check_rank_sum(*(MPI_Comm *)parent);
        }
        MPI_Comm_free(&duplicate);
    }
    return nullptr;
}

static void test_threads(void) {
    MPI_Comm duplicates[3];
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &duplicates[i]);
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], nullptr, reduce_in_thread, &duplicates[i]);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], nullptr);
}

#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION >= 40200000

/* An MPICH extension, in which each thread is a rank. */

static void *reduce_as_thread_rank(void *comm) {
    MPIX_Threadcomm_start(*(MPI_Comm *)comm);
    check_rank_sum(*(MPI_Comm *)comm);
    MPIX_Threadcomm_finish(*(MPI_Comm *)comm);
    return nullptr;
}

static void test_thread_comm(void) {
    MPI_Comm comm;
    pthread_t thread;
    MPIX_Threadcomm_init(MPI_COMM_WORLD, 2, &comm);
    pthread_create(&thread, nullptr, reduce_as_thread_rank, &comm);
    reduce_as_thread_rank(&comm);
    pthread_join(thread, nullptr);
    MPIX_Threadcomm_free(&comm);
}

#endif

/* MPI-IO creates communicators inside the library, and calls the interposed functions on them. */
static void test_file_io(void) {
    MPI_File file;
    int ranks[3];
    const int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK(MPI_File_open(MPI_COMM_WORLD, "ranks", mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    MPI_File_write_at_all(file, world_rank * (MPI_Offset)sizeof world_rank, &world_rank, 1, MPI_INT,
                          MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_File_read_at_all(file, 0, ranks, 3, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    CHECK(ranks[2] == 2);
    check_split(MPI_COMM_WORLD, 2);
}

const test_case lifetime_cases[] = {
    {.name = "handle_reuse", .run = test_handle_reuse},
    {.name = "delete_callbacks", .run = test_delete_callbacks},
    {.name = "deferred_delete_callbacks",
     .run = test_deferred_delete_callbacks,
     .initializes_mpi = true},
    {.name = "world_delete_callback", .run = test_world_delete_callback},
    {.name = "failed_delete_callback", .run = test_failed_delete_callback},
    {.name = "finalize_callback", .run = test_finalize_callback, .initializes_mpi = true},
#ifdef MPI_SESSION_NULL
    {.name = "consecutive_sessions", .run = test_consecutive_sessions, .initializes_mpi = true},
    {.name = "session_with_unfreed_comms",
     .run = test_session_with_unfreed_comms,
     .initializes_mpi = true},
    {.name = "overlapping_sessions", .run = test_overlapping_sessions, .initializes_mpi = true},
#endif
    {.name = "descriptor_limit", .run = test_descriptor_limit},
    {.name = "threads", .run = test_threads},
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION >= 40200000
    {.name = "thread_comm", .run = test_thread_comm},
#endif
    {.name = "file_io", .run = test_file_io},
    {}};
