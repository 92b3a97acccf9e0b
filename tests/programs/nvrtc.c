/* Compile a kernel to PTX and print it. This needs no GPU and no driver. */
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    const char *source = "extern \"C\" __global__ void twice(float *x) { x[threadIdx.x] *= 2; }";
    const char *options[] = {"--gpu-architecture=compute_75"};
    nvrtcProgram program;
    size_t size;
    if (nvrtcCreateProgram(&program, source, "twice.cu", 0, NULL, NULL)) return 1;
    if (nvrtcCompileProgram(program, 1, options) || nvrtcGetPTXSize(program, &size)) return 2;
    char *ptx = malloc(size);
    if (nvrtcGetPTX(program, ptx)) return 3;
    puts(ptx);
    return 0;
}
