/* Spell a sequence out into a small window, and search that. */

#define _GNU_SOURCE /* for memmem */
#include "search.h"

#define WINDOW 16384   /* bytes that are spelled before each search, so that they are still in the cache */
#define SHORT_TOKEN 16 /* Copying this many bytes is one instruction, whatever the token's true size. */

static inline Status spell(const Texts *spellings, uint32_t id, Buffer *window) {
    Text token;
    if (id >= spellings->count) return BAD_ARGUMENT;
    TRY(text_at(spellings, id, &token));
    size_t readable = spellings->data.size - (size_t)(token.bytes - spellings->data.bytes);
    if (token.size > SHORT_TOKEN || readable < SHORT_TOKEN) return append(window, token.bytes, token.size);
    memcpy(window->bytes + window->size, token.bytes, SHORT_TOKEN);
    window->size += token.size;
    return OK;
}

/* It is called with a constant `id_size`, so the compiler makes one tight loop for each. */
static inline Status search(const Texts *spellings, Text ids, size_t id_size, Text needle, Buffer *window,
                            uint8_t *found) {
    size_t count = ids.size / id_size, full = needle.size + WINDOW;
    TRY(empty_and_reserve(window, full));
    *found = false;
    for (size_t next = 0; next < count;) {
        /* While the window isn't full, its padding has room for a short token. `append` makes room for a long one. */
        for (; next < count && window->size < full; next++) {
            uint32_t id = 0;
            memcpy(&id, ids.bytes + next * id_size, id_size);
            TRY(spell(spellings, id, window));
        }
        if (memmem(window->bytes, window->size, needle.bytes, needle.size) != NULL) {
            *found = true;
            break;
        }
        /* A match may have begun in the last bytes. */
        size_t kept = smaller(window->size, needle.size - 1);
        memmove(window->bytes, window->bytes + window->size - kept, kept);
        window->size = kept;
    }
    return OK;
}

static Status search_each(const Texts *spellings, const Texts *sequences, size_t id_size, Text needle, Buffer *window,
                          uint8_t *found) {
    for (size_t i = 0; i < sequences->count; i++) {
        Text ids;
        TRY(text_at(sequences, i, &ids));
        if (id_size == 2) {
            TRY(search(spellings, ids, 2, needle, window, &found[i]));
        } else {
            TRY(search(spellings, ids, 4, needle, window, &found[i]));
        }
    }
    return OK;
}

Status find_spelled(const Texts *spellings, const Texts *sequences, size_t id_size, Text needle, uint8_t *found) {
    if ((id_size != 2 && id_size != 4) || needle.size == 0) return BAD_ARGUMENT;
    Buffer window = {0};
    Status status = search_each(spellings, sequences, id_size, needle, &window, found);
    release(&window);
    return status;
}
