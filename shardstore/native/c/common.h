/* The types that every other file uses: results, texts, and buffers that grow. */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || SIZE_MAX != UINT64_MAX
#error "The engine needs a little-endian, 64-bit machine."
#endif

typedef enum {
    OK,
    UNPROVEN, /* We can't be sure of the result, so Python must handle this text. */
    NO_MEMORY,
    ASKING_FAILED, /* A question to the reference raised an exception. */
    BAD_ARGUMENT,  /* An offset is out of range, or a table is past one of the limits below. */
} Status;

/* Returns from the calling function unless `call` gives OK. */
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        Status status_ = (call);                                                                                       \
        if (status_ != OK) return status_;                                                                             \
    } while (0)

#define NO_ID UINT32_MAX
#define ID_BITS 21         /* Ids are below 2^21. */
#define LONGEST_TOKEN 1023 /* In bytes, of a token that stands in a trie or is split to find its merges. */
#define LONGEST_TEXT INT32_MAX

/* Bytes that someone else owns. They are usually UTF-8, but no memory access relies on that. */
typedef struct {
    const uint8_t *bytes;
    size_t size;
} Text;

static inline Text slice(Text text, size_t start, size_t stop) {
    return (Text){text.bytes + start, stop - start};
}

/* Many texts in one array of bytes: text i runs from starts[i] to stops[i]. */
typedef struct {
    Text data;
    const int64_t *starts;
    const int64_t *stops;
    size_t count;
} Texts;

/* The only way to take a text out of `Texts`, so that no offset goes unchecked. */
static inline Status text_at(const Texts *texts, size_t index, Text *text) {
    int64_t start = texts->starts[index];
    int64_t stop = texts->stops[index];
    if (start < 0 || stop < start || (size_t)stop > texts->data.size) return BAD_ARGUMENT;
    *text = slice(texts->data, (size_t)start, (size_t)stop);
    return OK;
}

typedef struct {
    const uint32_t *items;
    size_t count;
} Numbers;

static inline uint64_t load_8_bytes(const uint8_t *bytes) {
    uint64_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

/* The hot loops move whole vectors, so this many bytes past the end of a buffer may be read or overwritten. */
#define PADDING 128

/* Bytes that we own. A buffer of all zeros is empty and ready for use. */
typedef struct {
    uint8_t *bytes;
    size_t size;
    size_t capacity;
} Buffer;

Status grow(Buffer *buffer, size_t capacity);
void release(Buffer *buffer);

/* Makes room for `more` bytes after the present ones, and for the padding. */
static inline Status reserve(Buffer *buffer, size_t more) {
    size_t needed = buffer->size + more + PADDING;
    return needed <= buffer->capacity ? OK : grow(buffer, needed);
}

static inline Status empty_and_reserve(Buffer *buffer, size_t size) {
    buffer->size = 0;
    return reserve(buffer, size);
}

static inline Status append(Buffer *buffer, const void *bytes, size_t size) {
    TRY(reserve(buffer, size));
    memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
    return OK;
}

static inline Text text_of(const Buffer *buffer) {
    return (Text){buffer->bytes, buffer->size};
}

/* Zeroed memory for a table that is read at random. It is NULL if there is no room. */
void *allocate_table(size_t size);
void free_table(void *table, size_t size);
