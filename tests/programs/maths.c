/* Compile against every maths library's header, and print each one's major version. */
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <cufft.h>
#include <curand.h>
#include <cusolverDn.h>
#include <cusparse.h>
#include <stdio.h>

#define SHOW(name, expected)                                                   \
    if (name##GetProperty(MAJOR_VERSION, &major) || major != expected) return 1; \
    printf(#name " %d\n", major)

int main(void) {
    int major;
    SHOW(cublas, CUBLAS_VER_MAJOR);
    SHOW(cufft, CUFFT_VER_MAJOR);
    SHOW(curand, CURAND_VER_MAJOR);
    SHOW(cusolver, CUSOLVER_VER_MAJOR);
    SHOW(cusparse, CUSPARSE_VER_MAJOR);
    return 0;
}
