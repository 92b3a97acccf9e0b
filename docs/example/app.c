/* Open the CUDA run time by name, as a ready-built program would, and say which one answered. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **words) {
    const char *name = count > 1 ? words[1] : "libcudart.so";
    void *library = dlopen(name, RTLD_NOW);
    if (!library) {
        printf("%s\n", dlerror());
        return 1;
    }
    int (*get_version)(int *) = dlsym(library, "cudaRuntimeGetVersion");
    int version = 0;
    Dl_info info;
    if (!get_version || !dladdr(get_version, &info)) return 1;
    int status = get_version(&version);
    if (status) printf("%s gives error %d, from %s\n", name, status, info.dli_fname);
    else printf("%s is version %d, from %s\n", name, version, info.dli_fname);
    return status != 0;
}
