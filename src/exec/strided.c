#include "exec/strided.h"

#include <string.h>

AF_INLINE void copy_elements(char *dense, const af_side *side, size_t columns, size_t first,
                             size_t count, size_t size, bool packing) {
    char *buffer = side->buffers[0];
    const size_t row_step = side->strides.row * size, column_step = side->strides.column * size;
    size_t row = first / columns * row_step, column = first % columns;
    for (const char *end = dense + count * size; dense < end; dense += size) {
        char *element = buffer + row + column * column_step;
        memcpy(packing ? dense : element, packing ? element : dense, size);
        if (++column == columns) {
            column = 0;
            row += row_step;
        }
    }
}

/* With a constant size, each memcpy is one instruction. */
AF_INLINE void copy(char *dense, const af_side *side, size_t columns, size_t first, size_t count,
                    bool packing) {
    if (side->size == 1)
        copy_elements(dense, side, columns, first, count, 1, packing);
    else if (side->size == 2)
        copy_elements(dense, side, columns, first, count, 2, packing);
    else if (side->size == 4)
        copy_elements(dense, side, columns, first, count, 4, packing);
    else if (side->size == 8)
        copy_elements(dense, side, columns, first, count, 8, packing);
    else
        copy_elements(dense, side, columns, first, count, side->size, packing);
}

void af_pack(char *dense, const af_side *side, size_t columns, size_t first, size_t count) {
    copy(dense, side, columns, first, count, true);
}

void af_unpack(const char *dense, const af_side *side, size_t columns, size_t first, size_t count) {
    copy((char *)dense, side, columns, first, count, false);
}
