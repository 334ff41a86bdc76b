/* Spell a sequence out into a small window, and search that. */

#define _GNU_SOURCE /* for memmem */
#include "search.h"

#define WINDOW 16384   /* bytes that are spelled before each search, so that they are still in the cache */
#define SHORT_TOKEN 16 /* Copying this many bytes is one instruction, whatever the token's true size. */

/* Spells ids from `*next` on, until the window has `full` bytes or the ids end. It is called with a constant `id_size`,
 * so the compiler makes one tight loop for each. It works on copies, which a store of bytes can't change. */
static inline Status spell(Texts spellings, Text ids, size_t id_size, size_t *next, Buffer *window, size_t full) {
    uint8_t *out = window->bytes;
    size_t size = window->size, at = *next;
    for (; at < ids.size / id_size && size < full; at++) {
        uint32_t id = 0;
        memcpy(&id, ids.bytes + at * id_size, id_size);
        Text token;
        if (id >= spellings.count) return BAD_ARGUMENT;
        TRY(text_at(&spellings, id, &token));
        size_t readable = spellings.data.size - (size_t)(token.bytes - spellings.data.bytes);
        if (token.size <= SHORT_TOKEN && readable >= SHORT_TOKEN) {
            memcpy(out + size, token.bytes, SHORT_TOKEN); /* The window isn't full, so its padding has room. */
        } else {
            window->size = size;
            TRY(append(window, token.bytes, token.size));
            out = window->bytes;
        }
        size += token.size;
    }
    window->size = size;
    *next = at;
    return OK;
}

static Status search(const Texts *spellings, Text ids, size_t id_size, Text needle, Buffer *window, uint8_t *found) {
    size_t full = needle.size + WINDOW;
    TRY(empty_and_reserve(window, full));
    *found = false;
    for (size_t next = 0; next < ids.size / id_size && !*found;) {
        if (id_size == 2) {
            TRY(spell(*spellings, ids, 2, &next, window, full));
        } else {
            TRY(spell(*spellings, ids, 4, &next, window, full));
        }
        *found = memmem(window->bytes, window->size, needle.bytes, needle.size) != NULL;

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
        TRY(search(spellings, ids, id_size, needle, window, &found[i]));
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

Status spell_sequences(const Texts *spellings, const Texts *sequences, size_t id_size, Buffer *out, int64_t *ends) {
    if (id_size != 2 && id_size != 4) return BAD_ARGUMENT;
    for (size_t i = 0; i < sequences->count; i++) {
        Text ids;
        TRY(text_at(sequences, i, &ids));
        for (size_t next = 0; next < ids.size / id_size;) {
            TRY(reserve(out, WINDOW));
            if (id_size == 2) {
                TRY(spell(*spellings, ids, 2, &next, out, out->size + WINDOW));
            } else {
                TRY(spell(*spellings, ids, 4, &next, out, out->size + WINDOW));
            }
        }
        ends[i] = (int64_t)out->size;
    }
    return OK;
}
