/* Compiles a kernel at run time, and calls it. */
#include <allfold_compiler.h>
#include <stdio.h>

static const char text[] = "kernel scale(x: f32[n], by: f32, out y: f32[n]) -> f32 {\n"
                           "  for i < n across blocks { y[i] = x[i] * by; }\n"
                           "  return fold(+) i < n { y[i] };\n"
                           "}\n";

int main(void) {
    const allfold_source source = {
        .struct_size = sizeof source, .text = text, .length = sizeof text - 1};
    float x[] = {1, 2, 3, 4}, by = 2, y[4], sum;
    const allfold_argument arguments[] = {
        {.data = x, .extents = {4}}, {.data = &by}, {.data = y, .extents = {4}}};
    allfold_module *module;
    allfold_status status = allfold_compile(&module, &source);
    if (status == ALLFOLD_OK)
        status =
            allfold_kernel_call(allfold_find_kernel(module, "scale"), arguments, (void *[]){&sum});
    if (status == ALLFOLD_OK)
        printf("y = %g %g %g %g, and their sum is %g\n", y[0], y[1], y[2], y[3], sum);
    else
        fprintf(stderr, "%s\n", allfold_compiler_error());
    allfold_module_destroy(module);
    return status;
}
