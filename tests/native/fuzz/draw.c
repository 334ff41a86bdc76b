/* Turning the input into choices, and keeping what is made of them in blocks of an exact size. */

#include "fuzz.h"

uint8_t draw_byte(Input *input) {
    return input->at < input->bytes.size ? input->bytes.bytes[input->at++] : 0;
}

size_t draw_below(Input *input, size_t limit) {
    size_t number = draw_byte(input);
    if (limit > 256) number = number << 8 | draw_byte(input);
    return number % limit;
}

bool one_in(Input *input, size_t odds) {
    return draw_below(input, odds) == odds - 1;
}

static void *blocks[128];
static size_t block_count;

void *new_block(size_t size) {
    CHECK(block_count < COUNT_OF(blocks));
    void *block = malloc(size);
    CHECK(block != NULL);
    blocks[block_count++] = block;
    return block;
}

void *copy_to_block(const void *bytes, size_t size) {
    void *block = new_block(size);
    if (size > 0) memcpy(block, bytes, size);
    return block;
}

void free_blocks(void) {
    while (block_count > 0) free(blocks[--block_count]);
}

Text text_from(const char *string) {
    return (Text){(const uint8_t *)string, strlen(string)};
}

/* The engine's buffers grow by exactly what is asked for (heap.c), which would be slow for these. */
void put(Buffer *buffer, Text text) {
    size_t needed = buffer->size + text.size + PADDING;
    if (needed > buffer->capacity) CHECK(grow(buffer, 2 * needed) == OK);
    if (text.size > 0) CHECK(append(buffer, text.bytes, text.size) == OK);
}

void add_text(TextList *list, Text text) {
    CHECK(list->count < MOST_LISTED);
    list->starts[list->count] = (int64_t)list->data.size;
    put(&list->data, text);
    list->stops[list->count] = (int64_t)list->data.size;
    list->count++;
}

Text listed_text(const TextList *list, size_t index) {
    return slice(text_of(&list->data), (size_t)list->starts[index], (size_t)list->stops[index]);
}

Texts finish_list(Input *input, TextList *list) {
    if (list->count > 0 && one_in(input, 64)) {
        int64_t size = (int64_t)list->data.size;
        int64_t offsets[] = {-1, 0, 1, size / 2, size, size + 1, INT64_MIN, INT64_MAX};
        int64_t *side = one_in(input, 2) ? list->starts : list->stops;
        size_t index = draw_below(input, list->count);
        side[index] = offsets[draw_below(input, COUNT_OF(offsets))];
    }
    Texts texts = {.count = list->count};
    texts.data = (Text){copy_to_block(list->data.bytes, list->data.size), list->data.size};
    texts.starts = copy_to_block(list->starts, list->count * sizeof(int64_t));
    texts.stops = copy_to_block(list->stops, list->count * sizeof(int64_t));
    release(&list->data);
    list->count = 0;
    return texts;
}

Text common_character(size_t index) {
    static const char *const CHARACTERS[COMMON_CHARACTERS] = {
        "a", "b", " ", "\u65e5", "\u672c", "=", "\n", "#", "s", "l", "r", "e", "A", "L", "1", "2", "'", "/", "\t", "\r",
        "<", "\x01", "\u00e9", "\u0301", "\u017f", "\u00a0", "\u2003", "\u3000", "\u3042", "\u0663", "\u2581",
        "\U0001f98a",
    };
    return text_from(CHARACTERS[index]);
}

Text draw_character(Input *input) {
    uint8_t choice = draw_byte(input);
    if (choice >= 252 && input->at < input->bytes.size) {
        input->at++;
        return slice(input->bytes, input->at - 1, input->at);
    }
    /* The first few come most often, so that tokens and texts have much in common. */
    return common_character(choice < 128 ? choice % 6 : choice % COMMON_CHARACTERS);
}
