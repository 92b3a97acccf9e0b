/* Import NVIDIA's run time; print its version and which file answered. */
#include <stdio.h>
#include <windows.h>

int cudaRuntimeGetVersion(int *);

int main(void) {
    int version = 0, status = cudaRuntimeGetVersion(&version);
    char path[1024];
    GetModuleFileNameA(GetModuleHandleA("cudart64_12.dll"), path, sizeof path);
    printf("%d %s\n", version, path);
    return status;
}
