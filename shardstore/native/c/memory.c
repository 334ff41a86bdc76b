/* Memory for buffers and for large tables. */

#define _DEFAULT_SOURCE
#include <sys/mman.h>

#include "common.h"

Status grow(Buffer *buffer, size_t capacity) {
    size_t half_again = buffer->capacity + buffer->capacity / 2;
    if (capacity < half_again) capacity = half_again;
    uint8_t *bytes = realloc(buffer->bytes, capacity);
    if (bytes == NULL) return NO_MEMORY;
    buffer->bytes = bytes;
    buffer->capacity = capacity;
    return OK;
}

void release(Buffer *buffer) {
    free(buffer->bytes);
    *buffer = (Buffer){0};
}

void *allocate_table(size_t size) {
    void *table = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (table == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    /* With small pages, nearly every look-up would also miss the processor's cache of page addresses. */
    madvise(table, size, MADV_HUGEPAGE);
#endif
    return table;
}

void free_table(void *table, size_t size) {
    if (table != NULL) munmap(table, size);
}
