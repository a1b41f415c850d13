/* A fold and an epilogue without a communicator. */
#include "api/run.h"
#include "ferry/ferry.h"
#include "fold/fpmode.h"

/* One rank's plan is a single step, and needs no tiles. */
static void run_alone(const af_job *job) {
    af_step step;
    af_slot slots[2];
    af_plan plan = {.size = 1, .steps = &step, .slots = slots};
    af_plan_build(&plan, job->recipe);
    const void *sources[AF_MOST_BUFFERS];
    void *destinations[AF_MOST_BUFFERS];
    const size_t count = job->call->count;
    const af_parts whole = {.each = count, .end = count};
    const af_work work = {job, &plan, whole, whole, sources, destinations, .channel = nullptr};
    af_fpmode callers = af_fpmode_enter();
    af_run_stage(&work, AF_TAKE, 0, count, (af_position){});
    af_fpmode_leave(callers);
}

allfold_status allfold_apply(const allfold_call *call) {
    static thread_local const af_isa *isa;
    allfold_call copy;
    AF_TRY(af_read_call(&call, &copy));
    copy = *call;
    if (copy.kind && copy.kind != ALLFOLD_ALLREDUCE)
        return af_bad_argument("allfold_apply takes ALLFOLD_ALLREDUCE or no kind");
    if (copy.thread || copy.threads > 1)
        return af_bad_argument("allfold_apply takes no threads: give each thread its own rows");
    if (copy.stream_count > 1)
        return af_bad_argument("allfold_apply takes one stream: use a communicator of one rank");
    copy.kind = ALLFOLD_ALLREDUCE;
    if (!copy.op && copy.inputs <= 1 && !copy.accumulator)
        copy.op = ALLFOLD_SUM;
    if (!isa)
        AF_TRY(af_isa_choose(&isa));
    af_job job;
    AF_TRY(af_prepare(&job, &copy, &(af_context){.isa = isa, .size = 1, .lanes = 1}));
    if (copy.streams)
        return af_ferry_alone(&job, *copy.streams);
    run_alone(&job);
    return ALLFOLD_OK;
}
