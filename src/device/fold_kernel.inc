/* ---- The kernel of one pass, after one instance of fold.inc. With BY_ROWS, a block takes a row. -- */

/* Matches fold_parameters in fold.c. */
typedef struct parameters {
    pass arguments;
    u64 count, sources[32], destinations[32], normeds[32];
} parameters;

AF_KERNEL(allfold_fold, MAX_LANES, AF_CONSTANT parameters p) {
    const tables t = {p.sources, p.destinations, p.normeds};
#if BY_ROWS
    const u64 columns = p.arguments.columns;
    for (u64 row = af_block * columns; row < p.count; row += af_blocks * columns)
        run_in_block(&p.arguments, &t, row, row + columns, AF_SHARED_ARGUMENTS);
#else
    fold_range(&p.arguments, &t, 0, p.count, af_block * af_lanes + af_lane, af_blocks * af_lanes);
#endif
}
