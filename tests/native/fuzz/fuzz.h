/* A fuzz target for the engine's C code, without Python. `scripts/fuzz` runs it under libFuzzer, and
 * test_sanitizers.py runs it on the inputs of seeded_main.c.
 *
 * The input is read as a series of choices (draw.c), which make a tokenizer (hostile_tables.c) and texts for it.
 * target.c runs the engine on them. Most choices are sensible, because a table that is refused tests very little.
 */

#pragma once

#include <stdio.h>

#include "encoder.h"

#define CHECK(condition)                                                                                               \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            fprintf(stderr, "%s:%d: this does not hold: %s\n", __FILE__, __LINE__, #condition);                        \
            abort();                                                                                                   \
        }                                                                                                              \
    } while (0)

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* Choices. Once the input is used up, every number is 0 and every answer is no. */

typedef struct {
    Text bytes;
    size_t at;
} Input;

uint8_t draw_byte(Input *input);
size_t draw_below(Input *input, size_t limit); /* The limit is from 1 to 65,536. */
bool one_in(Input *input, size_t odds);

/* Heap blocks of an exact size, so that AddressSanitizer sees an access that is off by one byte. */

void *new_block(size_t size);
void *copy_to_block(const void *bytes, size_t size);
void free_blocks(void);

/* Texts */

#define MOST_LISTED 1024

typedef struct {
    Buffer data;
    int64_t starts[MOST_LISTED];
    int64_t stops[MOST_LISTED];
    size_t count;
} TextList;

Text text_from(const char *string);
void put(Buffer *buffer, Text text);
void add_text(TextList *list, Text text);
Text listed_text(const TextList *list, size_t index);

/* Moves the list into blocks, and now and then spoils one of its offsets. */
Texts finish_list(Input *input, TextList *list);

/* One of the characters that the engine treats specially, or now and then any byte. */
Text draw_character(Input *input);
Text common_character(size_t index);
#define COMMON_CHARACTERS 32

/* Tokenizers */

typedef struct {
    uint8_t ascii_kinds[128];
    uint8_t seed;
    bool is_erratic; /* Its kinds may be anything, its normalizer may give invalid UTF-8, and both may fail. */
} FakeReference;

Reference draw_reference(Input *input, FakeReference *fake);

/* Also adds every token to `spellings`, so that texts can be made of them. */
Tables draw_tables(Input *input, const FakeReference *fake, TextList *spellings);
