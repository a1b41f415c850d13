/* Any text gives code or an error, and nothing else. */
#include <allfold_compiler.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const targets[] = {"c", "cuda", "mlir"};
    const allfold_source source = {sizeof source, (const char *)data, size,
                                   .target = targets[size % 3]};
    char *output;
    const allfold_status status = allfold_translate(&source, size % (ALLFOLD_IR_DUMP + 1), &output);
    if (status != ALLFOLD_OK && status != ALLFOLD_ERROR_ARGUMENT)
        abort();
    free(output);
    return 0;
}
