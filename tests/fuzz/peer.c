/* Any bytes from a peer that has the key: as messages, as a collective's stream, as news, or as a
 * petition. Rank 0 runs the real parsers in a simulation, and must come to an end without touching
 * memory that is not its own. */
#include <string.h>

#include "base/simulation.h"
#include "exec/comm.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { MESSAGES, COLLECTIVE, NEWS, PETITION, TARGETS };

typedef struct input {
    int target, variant;
    const uint8_t *data;
    size_t size;
} input;

static void pour(af_line *line, af_purpose purpose, input in) {
    af_line_call(line, purpose, 0);
    af_stream *stream = af_line_connection(line, purpose, 0)->stream;
    while (in.size && stream && !stream->ended) {
        const size_t took =
            stream->kind->write(stream, &(struct iovec){(void *)in.data, in.size}, 1);
        in.data += took;
        in.size -= took;
        af_pause(took ? 0 : AF_MILLISECOND);
    }
}

static void hear_news(af_porter *porter, input in) {
    while (in.size) {
        af_bulletin bulletin = {};
        memcpy(&bulletin, in.data, af_min(in.size, sizeof bulletin));
        const size_t bytes = af_bulletin_bytes(&bulletin, in.size, porter->job->size);
        if (!bytes || bytes > in.size)
            return;
        bulletin.message[bulletin.length] = '\0';
        af_news_hear(porter, &bulletin);
        in.data += bytes;
        in.size -= bytes;
    }
}

static void be_the_target(allfold_comm *comm, input in) {
    const size_t count = in.variant & 1 ? 24 : 40000;
    char *buffer = calloc(count, 1);
    af_petition petition = {};
    af_answer answer;
    if (in.target == NEWS)
        hear_news(comm->porter, in);
    if (in.target == PETITION) {
        memcpy(&petition, in.data, af_min(in.size, sizeof petition));
        af_porter_answer(comm->porter, &petition, &answer);
    }
    if (in.target == COLLECTIVE)
        allfold_allreduce(comm, buffer, buffer, count / 4, ALLFOLD_F32, ALLFOLD_SUM);
    else if (in.variant & 2)
        allfold_send(comm, buffer, count, ALLFOLD_U8, 1, 0);
    while (allfold_receive(comm, buffer, count, ALLFOLD_U8, 1, ALLFOLD_ANY, nullptr) ==
           ALLFOLD_OK) {
    }
    free(buffer);
}

static allfold_status play(allfold_comm *comm, void *context) {
    const input *in = context;
    af_line *line = comm->roster.line;
    if (allfold_rank(comm) == 0) {
        be_the_target(comm, *in);
    } else if (in->target == MESSAGES) {
        pour(line, AF_FOR_MAIL_OUT, *in);
    } else if (in->target == COLLECTIVE) {
        while (!af_line_connection(line, AF_FOR_CALLS, 0))
            af_pause(AF_MICROSECOND);
        line->called[0] |= 1 << AF_FOR_CALLS;
        pour(line, AF_FOR_CALLS, *in);
    }
    return ALLFOLD_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 1)
        return 0;
    input in = {data[0] % TARGETS, data[0] / TARGETS, data + 1, size - 1};
    setenv("ALLFOLD_SEED", (char[]){(char)('0' + in.variant / 4 % 8), '\0'}, 1);
    setenv("ALLFOLD_LINK", "tcp", 1);
    if (allfold_run_threads(2, nullptr, play, &in) != ALLFOLD_OK)
        abort();
    return 0;
}
