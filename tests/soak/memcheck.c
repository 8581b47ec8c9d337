/* Preloaded under Valgrind, so that it can see what the terminator does with memory. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <valgrind/valgrind.h>

/* Every block is this much too short, to show that an overflow is reported. */
#ifndef SHORTFALL
#define SHORTFALL 0
#endif

/* To Valgrind, mimalloc's heap is one valid mapping. So its functions are replaced with libc's. */
#define REPLACE(name) I_REPLACE_SONAME_FNNAME_ZU(NONE, name)

static void *allocate(size_t size, size_t alignment) {
    return memalign(alignment < 16 ? 16 : alignment, size - SHORTFALL);
}

void *REPLACE(mi_malloc)(size_t size) { return allocate(size, 16); }

void *REPLACE(mi_wmalloc_small)(size_t words) { return allocate(words * sizeof(void *), 16); }

void *REPLACE(mi_zalloc)(size_t size) { return calloc(size, 1); }

void *REPLACE(mi_wzalloc_small)(size_t words) { return calloc(words, sizeof(void *)); }

void *REPLACE(mi_malloc_aligned)(size_t size, size_t alignment) { return allocate(size, alignment); }

void *REPLACE(mi_zalloc_aligned)(size_t size, size_t alignment) {
    return memset(allocate(size, alignment), 0, size);
}

void *REPLACE(mi_realloc)(void *block, size_t size) { return realloc(block, size); }

void *REPLACE(mi_realloc_aligned)(void *block, size_t size, size_t alignment) {
    size_t old = malloc_usable_size(block);
    void *moved = memcpy(allocate(size, alignment), block, old < size ? old : size);
    free(block);
    return moved;
}

/* The exact size, so the terminator keeps those blocks that fill their class. It tells Valgrind when it does. */
size_t REPLACE(mi_usable_size)(void *block) { return malloc_usable_size(block); }

void REPLACE(mi_free)(void *block) { free(block); }

void REPLACE(mi_free_small_nonnull)(void *block) { free(block); }

/* Unless it knows a job's stack, Valgrind takes a switch to it for one huge frame. Jobs take no arguments. */
void makecontext(ucontext_t *context, void (*start)(void), int count, ...) {
    void (*real)(ucontext_t *, void (*)(void), int, ...) = dlsym(RTLD_NEXT, "makecontext");
    char *stack = context->uc_stack.ss_sp;
    (void)VALGRIND_STACK_REGISTER(stack, stack + context->uc_stack.ss_size);
    real(context, start, count);
}
