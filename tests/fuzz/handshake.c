/* Any bytes, in any pieces, to either end of a handshake: without the key, no proof holds. */
#include <string.h>

#include "link/handshake.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const uint8_t key[AF_KEY_BYTES] = {1, 2, 3};
    af_handshake handshake;
    af_bytes hello;
    if (size < 2)
        return 0;
    const bool calls = data[0] & 1;
    if (af_handshake_load() || af_handshake_begin(&handshake, key, calls, &hello))
        abort();
    for (size_t at = 2, count; at < size; at += count) {
        const af_bytes room = af_handshake_room(&handshake);
        count = af_min(af_min(room.count, size - at), 1 + data[1]);
        memcpy(room.data, data + at, count);
        const af_heard heard = af_handshake_received(&handshake, count);
        if (heard == AF_HEARD_PROOF)
            abort();
        if (heard == AF_HEARD_HELLO && calls)
            af_handshake_petition(&handshake, &(af_petition){});
        else if (heard != AF_HEARD_HELLO && heard != AF_HEARD_PART)
            break;
    }
    return 0;
}
