#include "serve.h"

#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/sys.h"

/* As contenders.py packs it. The reply is the number of wrong elements, then each call's time. */
typedef struct command {
    int64_t kind, type, op, count, columns, epilogue, in_place, no_copy, nonblocking, calls;
} command;

enum { MOST_CALLS = 4096, MOST_RANKS = 64 };
constexpr size_t memory_bytes = (size_t)400 << 20;

typedef struct arrival {
    alignas(AF_APART) _Atomic uint64_t count;
} arrival;

typedef struct server {
    const contender *contender;
    arrival *arrivals; /* in a file that the contender's ranks share */
    bool crowded;
    char *memory[2]; /* ordinary, and no-copy */
} server;

/* Not the contender's own barrier, whose skew would count for or against it. */
static void line_up(const server *s) {
    const uint64_t count = atomic_fetch_add(&s->arrivals[s->contender->rank].count, 1) + 1;
    for (int rank = 0; rank < s->contender->size; rank++)
        while (atomic_load(&s->arrivals[rank].count) < count)
            if (s->crowded || s->contender->has_helper_threads)
                sched_yield();
}

static int64_t time_call(const server *s, const workload *w, bool nonblocking) {
    workload_rewrite(w);
    line_up(s);
    int64_t start = af_now();
    s->contender->call(w, nonblocking);
    int64_t time = af_now() - start;
    line_up(s);
    return time;
}

/* How long a flag takes to reach the other core: the machine's state, which sets all other times.
 */
static void time_hops(const server *s, int64_t calls, int64_t *reply) {
    reply[0] = 0;
    for (int64_t i = 1; i <= calls; i++) {
        int64_t start = af_now();
        for (int hop = 0; hop < 100; hop++)
            line_up(s);
        reply[i] = (af_now() - start) / 100;
    }
}

/* The first call warms the caches, and the last one's result is checked. */
static void obey(server *s, const command *order, int64_t *reply) {
    const contender *c = s->contender;
    workload w = {.kind = order->kind,
                  .type = order->type,
                  .op = order->op,
                  .count = order->count,
                  .columns = order->columns,
                  .epilogue = order->epilogue,
                  .rank = c->rank,
                  .size = c->size,
                  .inputs = 1,
                  .in_place = order->in_place,
                  .any_order = c->size > 2};
    char **memory = &s->memory[order->no_copy];
    if (!*memory)
        *memory = order->no_copy ? c->allocate(memory_bytes) : malloc(memory_bytes);
    if (!*memory || workload_bytes(&w) > memory_bytes || order->calls > MOST_CALLS ||
        !workload_place(&w, *memory))
        errx(1, "no room for the workload");
    if (c->prepare)
        c->prepare(w.kind, w.in, w.in_length, w.out, w.out_length);
    workload_spoil(&w);
    time_call(s, &w, order->nonblocking);
    for (int64_t i = 1; i <= order->calls; i++)
        reply[i] = time_call(s, &w, order->nonblocking);
    reply[0] = (int64_t)workload_check(&w);
    workload_free(&w);
}

/* Ranks are dealt to the CPUs in turn. Left free, four would often sit three to one for a round,
 * and luck would decide it. */
static void settle(server *s) {
    cpu_set_t allowed, own;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        err(1, "sched_getaffinity");
    s->crowded = s->contender->size > CPU_COUNT(&allowed);
    CPU_ZERO(&own);
    for (int cpu = 0, index = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && index++ == s->contender->rank % CPU_COUNT(&allowed))
            CPU_SET(cpu, &own);
    if (!s->contender->has_helper_threads && sched_setaffinity(0, sizeof own, &own) != 0)
        err(1, "sched_setaffinity");
}

void serve(const contender *c, const char *folder, const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char *path = address.sun_path;
    server s = {.contender = c};
    settle(&s);

    snprintf(path, sizeof address.sun_path, "%s/%s.barrier", folder, name);
    int file = open(path, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, MOST_RANKS * sizeof(arrival)) != 0)
        err(1, "%s", path);
    s.arrivals =
        mmap(nullptr, MOST_RANKS * sizeof(arrival), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

    snprintf(path, sizeof address.sun_path, "%s/%s.socket", folder, name);
    int driver = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    if (s.arrivals == MAP_FAILED || driver < 0 ||
        connect(driver, (struct sockaddr *)&address, sizeof address) != 0)
        err(1, "%s", path);
    static int64_t reply[1 + MOST_CALLS];
    for (command order; recv(driver, &order, sizeof order, 0) == sizeof order;) {
        if (order.kind)
            obey(&s, &order, reply);
        else
            time_hops(&s, order.calls, reply);
        send(driver, reply, (1 + order.calls) * sizeof *reply, MSG_NOSIGNAL);
    }
    free(s.memory[0]);
}
