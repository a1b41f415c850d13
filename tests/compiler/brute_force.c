/* The race check and the barriers, against a search through every access on small extents. */
#include "compiler/load/compilation.h"
#include "compiler/pass/passes.h"
#include "compiler/pass/solver.h"
#include "dice.h"
#include "harness.h"

enum { CELLS = 200, ARRAYS = 3, NOBODY = -1, SEVERAL = -2 };

/* Who has touched an element since the last barrier. */
typedef struct cell {
    int64_t reader, writer;
} cell;

static struct {
    const function *kernel;
    const stmt *ignored; /* a barrier */
    cell cells[ARRAYS][CELLS];
    bool collided;
} watch;

/* Each loop in order has a count of its own, since the compiler takes any to be skippable. */
static int loops;

static void forget(void) {
    memset(watch.cells, NOBODY, sizeof watch.cells);
}

static bool contains(const stmt *list, const stmt *s) {
    while (list && list != s && !contains(list->body, s) && !contains(list->otherwise, s))
        list = list->next;
    return list;
}

/* Each pass of a nest may have a thread of its own, and nests of one length share theirs. */
static int64_t owner_of(const interpreter *in, const stmt *list, const stmt *s) {
    while (!contains(list->body, s))
        list = list->next;
    if (!is_parallel(list))
        return owner_of(in, list->body, s);
    return (int64_t)in->values[list->variable->id] + CELLS * list->variable->bound->size;
}

static void see(interpreter *in, const stmt *s, const expr *e, int64_t offset, bool writes) {
    if (!e) {
        if (s != watch.ignored)
            forget();
        return;
    }
    cell *c = &watch.cells[e->array->name[0] - 'a'][offset];
    const int64_t owner = owner_of(in, watch.kernel->body, s);
    watch.collided |= (c->writer != NOBODY && c->writer != owner) ||
                      (writes && c->reader != NOBODY && c->reader != owner);
    int64_t *mark = writes ? &c->writer : &c->reader;
    *mark = *mark == NOBODY || *mark == owner ? owner : SEVERAL;
}

static void run_all_extents(context *c, void *) {
    static float memory[ARRAYS][CELLS];
    const function *f = watch.kernel;
    interpreter in = {c, reserve(c, c->ids + 1, sizeof(uint64_t)), .watch = see};
    for (int i = 0; i < ARRAYS; i++)
        in.values[f->parameters[i + 4].array->id] = (uintptr_t)memory[i];
    for (int i = 0; i < 12 << 2 * loops && !watch.collided; i++) {
        in.values[f->parameters[0].scalar->id] = i % 12;
        for (int k = 0; k < 3; k++)
            in.values[f->parameters[1 + k].scalar->id] = i / 12 >> 2 * k & 3;
        forget();
        interpret(&in, f, nullptr);
    }
}

static bool collides(context *c, const function *kernel, const stmt *ignored) {
    watch.kernel = kernel, watch.ignored = ignored, watch.collided = false;
    c->status = ALLFOLD_OK;
    assert_int_equal(attempt(c, run_all_extents, nullptr), ALLFOLD_OK);
    return watch.collided;
}

static draft source;
static program *parsed;

static void analyse(context *c, void *flags) {
    parsed = analyse_source(c,
                            &(allfold_source){sizeof(allfold_source), source.text, source.length,
                                              .flags = *(unsigned *)flags},
                            false, nullptr);
}

static void parse_again(context *c, void *) {
    parsed = parse_source(c);
}

static void begin_kernel(uint64_t seed) {
    source = (draft){.seed = seed << 32};
    loops = 0;
    add(&source, "kernel k(n: i64, count0: i64, count1: i64, count2: i64, inout a: f32[200], inout "
                 "b: f32[200], inout c: f32[200]) {\n");
}

/* ---- Races --------------------------------------------------------------------------------- */

static const char *any_index(draft *d) {
    return PICK(d, "i", "i", "i", "i + 1", "n - 1 - i", "n + i", "2 * i", "2 * i + 1", "2 * i + j",
                "3 * i + j", "i + j", "j", "0", "i / 2", "i % 3", "min(i + 1, n - 1)",
                "max(i - 2, 0)", "2 * n - i", "i * i", "n");
}

TEST(a_loop_is_refused_if_it_can_race_and_else_only_for_doubt) {
    int accepted = 0, proved = 0;
    for (uint64_t seed = 0; seed < scale_count(1500); seed++) {
        draft *d = &source;
        begin_kernel(seed);
        loops = 1;
        add(d, "for i < n across blocks { for j < %s { ", PICK(d, "1", "2", "3", "count0"));
        add(d, "if %s { ",
            PICK(d, "true", "true", "i == 0", "i < n / 2", "i % 2 == 0", "j != 1 && i > 0",
                 "i == j || n < 2"));
        add(d, "a[%s] = ", any_index(d));
        add(d, "%s[", PICK(d, "a", "a", "b"));
        add(d, "%s]; } } } }", any_index(d));
        context c = {};
        const bool is_accepted = attempt(&c, analyse, &(unsigned){}) == ALLFOLD_OK;
        const bool is_sure = !is_accepted && strstr(allfold_compiler_error(), " collide on ");
        assert_true(is_accepted || is_sure || strstr(d->text, "i * i"));
        c.status = ALLFOLD_OK;
        assert_int_equal(attempt(&c, parse_again, nullptr), ALLFOLD_OK);
        if ((is_accepted || is_sure) && collides(&c, parsed->kernels[0], nullptr) != is_sure &&
            !(is_sure && strstr(d->text, "j < count0")))
            fail_msg("%s\n%s", d->text, allfold_compiler_error());
        accepted += is_accepted, proved += is_sure;
        context_free(&c);
    }
    assert_true(accepted > (int)scale_count(300) && proved > (int)scale_count(300));
}

/* ---- Barriers ------------------------------------------------------------------------------ */

static void add_nests(draft *d, int depth) {
    for (int count = 1 + roll(d, 3) + (depth == 0); count > 0; count--) {
        if (depth < 2 && loops < 3 && roll(d, 4) == 0) {
            add(d, "for %c < count%d {\n", "tu"[depth], loops++);
            add_nests(d, depth + 1);
            add(d, "}\n");
            continue;
        }
        const int written = roll(d, ARRAYS);
        add(d, "for i < %s across blocks { %c[", PICK(d, "n", "n", "n", "n - 1"), 'a' + written);
        for (int side = 0; side < 2; side++) {
            add(d, "%s%s]", PICK(d, "i", "i", "i", "i + 1", "n - 1 - i", "n + i"),
                depth && roll(d, 6) == 0 ? " + t" : "");
            add(d, side ? "; }\n" : " = %c[", 'a' + (written + 1 + roll(d, 2)) % ARRAYS);
        }
    }
}

static int check_each_is_needed(context *c, const function *kernel, const stmt *list) {
    int count = 0;
    for (const stmt *s = list; s; s = s->next) {
        if (s->kind == BARRIER && !collides(c, kernel, s))
            fail_msg("the barrier at line %d is spare in\n%s", position_of(c, s->place).line,
                     source.text);
        count += (s->kind == BARRIER) + check_each_is_needed(c, kernel, s->body);
    }
    return count;
}

TEST(barriers_are_enough_and_none_is_spare) {
    int barriers = 0;
    for (uint64_t seed = 0; seed < scale_count(400); seed++) {
        begin_kernel(seed);
        add_nests(&source, 0);
        add(&source, "}");
        context c = {};
        assert_int_equal(attempt(&c, analyse, &(unsigned){seed % 2 ? ALLFOLD_NO_FUSION : 0}),
                         ALLFOLD_OK);
        if (collides(&c, parsed->kernels[0], nullptr))
            fail_msg("a barrier is missing in\n%s", source.text);
        barriers += check_each_is_needed(&c, parsed->kernels[0], parsed->kernels[0]->body);
        context_free(&c);
    }
    assert_true(barriers > (int)scale_count(400));
}

/* ---- The solver ---------------------------------------------------------------------------- */

static bool satisfies(const constraint *rows, int count, const int64_t *x) {
    bool holds = true;
    for (const constraint *r = rows; r < rows + count; r++) {
        const int64_t sum =
            r->constant + r->factors[0] * x[0] + r->factors[1] * x[1] + r->factors[2] * x[2];
        holds &= r->is_equality ? sum == 0 : sum >= 0;
    }
    return holds;
}

TEST(the_solver_agrees_with_a_search_of_a_box) {
    for (uint64_t seed = 0; seed < scale_count(3000); seed++) {
        constraint rows[10] = {};
        source.seed = seed << 32;
        for (int i = 0; i < 10; i++) {
            for (int k = 0; k < 3; k++)
                rows[i].factors[k] =
                    i < 6 ? (k == i / 2) * (i % 2 ? 1 : -1) : roll(&source, 15) - 7;
            rows[i].constant = i < 6 ? 4 : roll(&source, 21) - 12;
            rows[i].is_equality = i == 9 && roll(&source, 2);
        }
        bool exists = false;
        for (int i = 0; i < 9 * 9 * 9; i++)
            exists |= satisfies(rows, 10, (int64_t[]){i % 9 - 4, i / 9 % 9 - 4, i / 81 - 4});
        int64_t point[MOST_UNKNOWNS];
        assert_int_equal(solve(rows, 10, 3, point, &(long){100000000}), exists ? YES : NO);
        assert_true(!exists || satisfies(rows, 10, point));
    }
}

RUN_TESTS(T(a_loop_is_refused_if_it_can_race_and_else_only_for_doubt),
          T(barriers_are_enough_and_none_is_spare), T(the_solver_agrees_with_a_search_of_a_box))
