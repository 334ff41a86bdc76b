/* This stands in for the engine's memory.c, whose habits hide mistakes from AddressSanitizer: it maps its tables by
 * whole pages, and gives a buffer more room than was asked for. */

#include "common.h"

#define LARGEST_EXACT_BUFFER 4096 /* A larger one grows in steps, or building a trie would take quadratic time. */

Status grow(Buffer *buffer, size_t capacity) {
    size_t next_step = buffer->capacity + buffer->capacity / 8;
    if (capacity > LARGEST_EXACT_BUFFER && capacity < next_step) capacity = next_step;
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
    return calloc(size, 1);
}

void free_table(void *table, size_t size) {
    (void)size;
    free(table);
}
