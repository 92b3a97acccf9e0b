/* Open a library by name; print what its value() returns and which file answered. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **words) {
    void *library = count == 2 ? dlopen(words[1], RTLD_NOW) : NULL;
    int (*value)(void) = library ? dlsym(library, "value") : NULL;
    Dl_info info;
    if (!value || !dladdr(value, &info)) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    printf("%d %s\n", value(), info.dli_fname);
    return 0;
}
