#include "compiler/pass/solver.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_CONSTRAINTS = 400 };
constexpr int64_t largest = (int64_t)1 << 60;

typedef struct problem {
    constraint *rows; /* with room for one more */
    int count, unknowns;
    int64_t *point;
    long *budget;
} problem;

static int64_t divide_down(__int128 a, int64_t positive) {
    return (int64_t)(a / positive - (a % positive < 0));
}

static int64_t common_divisor(int64_t a, int64_t b) {
    while (b) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return llabs(a);
}

static bool fits(__int128 value, int64_t *to) {
    *to = (int64_t)value;
    return value < largest && value > -largest;
}

/* to = p * a + q * b */
static bool mix(const problem *s, constraint *to, int64_t p, const constraint *a, int64_t q,
                const constraint *b) {
    bool fit = fits((__int128)p * a->constant + (__int128)q * b->constant, &to->constant);
    for (int i = 0; i < s->unknowns; i++)
        fit &= fits((__int128)p * a->factors[i] + (__int128)q * b->factors[i], &to->factors[i]);
    return fit;
}

/* The row's value at the point, leaving out one unknown. */
static __int128 rest_of(const problem *s, const constraint *row, int without) {
    __int128 sum = row->constant;
    for (int i = 0; i < s->unknowns; i++)
        sum += i == without ? 0 : (__int128)row->factors[i] * s->point[i];
    return sum;
}

/* Divides rows by their common divisors, and drops those that say nothing new. Returns false if one
 * cannot hold. */
static bool tidy(problem *s) {
    int kept = 0;
    for (constraint *row = s->rows; row < s->rows + s->count; row++) {
        int64_t divisor = 0;
        for (int i = 0; i < s->unknowns; i++)
            divisor = common_divisor(divisor, row->factors[i]);
        if (row->is_equality ? (divisor ? row->constant % divisor : row->constant) != 0
                             : !divisor && row->constant < 0)
            return false;
        if (!divisor)
            continue;
        for (int i = 0; divisor > 1 && i < s->unknowns; i++)
            row->factors[i] /= divisor;
        row->constant = divide_down(row->constant, divisor);
        constraint *twin = s->rows;
        while (twin < s->rows + kept &&
               (row->is_equality || twin->is_equality ||
                memcmp(twin->factors, row->factors, s->unknowns * sizeof(int64_t)) != 0))
            twin++;
        if (twin == s->rows + kept)
            s->rows[kept++] = *row;
        else if (row->constant < twin->constant)
            twin->constant = row->constant;
    }
    *s->budget -= (long)s->count * (s->unknowns + kept / 2);
    s->count = kept;
    return true;
}

/* ---- Equalities ---------------------------------------------------------------------------- */

static verdict decide(problem *s);

/* With a factor of 1 the unknown is solved for. Otherwise a step of Euclid's algorithm, as a change
 * of unknowns, makes the other factors smaller. */
static verdict use_equality(problem *s, const constraint *equality) {
    int z = -1;
    for (int i = 0; i < s->unknowns; i++)
        if (equality->factors[i] &&
            (z < 0 || llabs(equality->factors[i]) < llabs(equality->factors[z])))
            z = i;
    const int64_t factor = equality->factors[z];
    const bool is_unit = llabs(factor) == 1;
    constraint shift = {.constant = is_unit ? -equality->constant * factor : 0}; /* old z - new z */
    for (int i = 0; i < s->unknowns; i++)
        shift.factors[i] = i == z && !is_unit ? 0 : -(equality->factors[i] / factor);
    for (constraint *row = s->rows; row < s->rows + s->count; row++)
        if (row->factors[z] && !mix(s, row, 1, row, row->factors[z], &shift))
            return UNDECIDED;
    const verdict v = decide(s);
    return v == YES && !fits(s->point[z] + rest_of(s, &shift, -1), &s->point[z]) ? UNDECIDED : v;
}

/* ---- Inequalities -------------------------------------------------------------------------- */

/* An unknown whose elimination is exact, if there is one, and that makes few new rows. */
static int choose_unknown(const problem *s, bool *is_exact) {
    int best = -1;
    long least = 0;
    for (int i = 0; i < s->unknowns; i++) {
        long bounds[2] = {0, 0};
        bool is_steep[2] = {false, false};
        for (const constraint *row = s->rows; row < s->rows + s->count; row++) {
            bounds[row->factors[i] < 0] += row->factors[i] != 0;
            is_steep[row->factors[i] < 0] |= llabs(row->factors[i]) > 1;
        }
        const bool exact = !is_steep[0] || !is_steep[1];
        const long cost = bounds[0] * bounds[1] + (exact ? 0 : 1 << 20);
        if (bounds[0] + bounds[1] && (best < 0 || cost <= least))
            best = i, least = cost, *is_exact = exact;
    }
    return best;
}

/* Gives z the value nearest to zero that its bounds allow. */
static verdict settle(const problem *s, int z) {
    __int128 low = -largest, high = largest;
    for (const constraint *row = s->rows; row < s->rows + s->count; row++) {
        int64_t rest;
        if (row->factors[z] && !fits(rest_of(s, row, z), &rest))
            return UNDECIDED;
        const __int128 limit = row->factors[z] ? divide_down(rest, llabs(row->factors[z])) : 0;
        low = row->factors[z] > 0 && -limit > low ? -limit : low;
        high = row->factors[z] < 0 && limit < high ? limit : high;
    }
    s->point[z] = (int64_t)(low > 0 ? low : high < 0 ? high : 0);
    return YES;
}

/* Each lower bound on z meets each upper one. In the dark shadow, an integer lies between them. */
static verdict decide_shadow(const problem *s, int z, bool is_dark) {
    problem shadow = *s;
    long room = 1;
    for (const constraint *a = s->rows; a < s->rows + s->count; a++)
        for (const constraint *b = s->rows; b < s->rows + s->count; b++)
            room += (a == b && !a->factors[z]) || (a->factors[z] > 0 && b->factors[z] < 0);
    if (room > MOST_CONSTRAINTS || !(shadow.rows = calloc(room, sizeof(constraint))))
        return UNDECIDED;
    bool fit = true;
    shadow.count = 0;
    for (const constraint *a = s->rows; a < s->rows + s->count; a++) {
        if (!a->factors[z])
            shadow.rows[shadow.count++] = *a;
        for (const constraint *b = s->rows; a->factors[z] > 0 && b < s->rows + s->count; b++) {
            if (b->factors[z] >= 0)
                continue;
            constraint *made = &shadow.rows[shadow.count++];
            fit &= mix(s, made, -b->factors[z], a, a->factors[z], b);
            fit &= fits(made->constant -
                            (__int128)is_dark * (a->factors[z] - 1) * (-b->factors[z] - 1),
                        &made->constant);
        }
    }
    const verdict v = fit ? decide(&shadow) : UNDECIDED;
    free(shadow.rows);
    return v;
}

/* A solution outside the dark shadow lies close to one of the lower bounds. */
static verdict decide_splinters(const problem *s, int z) {
    int64_t steepest = 1;
    for (const constraint *row = s->rows; row < s->rows + s->count; row++)
        steepest = -row->factors[z] > steepest ? -row->factors[z] : steepest;
    verdict v = NO;
    for (const constraint *row = s->rows; row < s->rows + s->count; row++) {
        const int64_t a = row->factors[z],
                      last =
                          a > 0 ? divide_down((__int128)steepest * a - a - steepest, steepest) : -1;
        for (int64_t distance = 0; distance <= last && v == NO; distance++) {
            s->rows[s->count] = *row;
            s->rows[s->count].is_equality = true;
            s->rows[s->count].constant -= distance;
            v = solve(s->rows, s->count + 1, s->unknowns, s->point, s->budget);
        }
    }
    return v;
}

static verdict decide(problem *s) {
    if (*s->budget < 0)
        return UNDECIDED;
    if (!tidy(s))
        return NO;
    for (const constraint *row = s->rows; row < s->rows + s->count; row++)
        if (row->is_equality)
            return use_equality(s, row);
    bool is_exact = false;
    const int z = choose_unknown(s, &is_exact);
    if (z < 0) {
        memset(s->point, 0, s->unknowns * sizeof *s->point);
        return YES;
    }
    verdict v = decide_shadow(s, z, false);
    if (v == YES && !is_exact && (v = decide_shadow(s, z, true)) == NO)
        return decide_splinters(s, z);
    return v == YES ? settle(s, z) : v;
}

verdict solve(const constraint *constraints, int count, int unknowns, int64_t *point,
              long *budget) {
    problem s = {malloc((count + 1) * sizeof(constraint)), count, unknowns, point, budget};
    if (!s.rows)
        return UNDECIDED;
    memcpy(s.rows, constraints, count * sizeof(constraint));
    *budget -= 20L * count;
    const verdict v = decide(&s);
    free(s.rows);
    return v;
}
