/* The table is at most half full, and a search goes on to the next slot until it finds its token or a gap. */

#include "vocabulary.h"

static inline uint64_t head_of(Text text) {
    if (text.size >= 8) return load_8_bytes(text.bytes);
    uint64_t head = 0;
    for (size_t i = 0; i < text.size; i++) head |= (uint64_t)text.bytes[i] << 8 * i;
    return head;
}

static inline uint64_t hash_of(Text text, uint64_t head) {
    const uint64_t MULTIPLIER = 0x9E3779B97F4A7C15u;
    uint64_t hash = (head + text.size) * MULTIPLIER;
    for (size_t at = 8; at < text.size; at += 8) {
        uint64_t next = load_8_bytes(text.bytes + smaller(at, text.size - 8));
        hash = (hash ^ hash >> 32 ^ next) * MULTIPLIER;
    }
    return hash;
}

/* The slot that holds the text, or the empty one where it belongs. */
static Slot *slot_of(const Vocabulary *vocabulary, Text text) {
    uint64_t head = head_of(text);
    size_t mask = ((size_t)1 << vocabulary->bits) - 1;
    for (size_t at = hash_of(text, head) >> (64 - vocabulary->bits);; at = (at + 1) & mask) {
        Slot *slot = &vocabulary->slots[at];
        if (slot->size == 0) return slot;
        if (slot->head != head || slot->size != text.size) continue;
        if (text.size <= 8 || memcmp(token_text(vocabulary, slot->id).bytes, text.bytes, text.size) == 0) return slot;
    }
}

void prefetch_token(const Vocabulary *vocabulary, Text text) {
    __builtin_prefetch(&vocabulary->slots[hash_of(text, head_of(text)) >> (64 - vocabulary->bits)]);
}

uint32_t find_token(const Vocabulary *vocabulary, Text text) {
    const Slot *slot = slot_of(vocabulary, text);
    return slot->size == 0 ? NO_ID : slot->id;
}

Status vocabulary_init(Vocabulary *vocabulary, const Texts *tokens) {
    vocabulary->count = tokens->count;
    vocabulary->bits = 1;
    while ((size_t)1 << vocabulary->bits <= 2 * tokens->count) vocabulary->bits++;
    vocabulary->slots = allocate_table(sizeof(Slot) << vocabulary->bits);
    vocabulary->offsets = calloc(tokens->count + 1, sizeof(size_t));
    if (vocabulary->slots == NULL || vocabulary->offsets == NULL) return NO_MEMORY;

    for (uint32_t id = 0; id < tokens->count; id++) {
        Text token;
        TRY(text_at(tokens, id, &token));
        TRY(append(&vocabulary->bytes, token.bytes, token.size));
        vocabulary->offsets[id + 1] = vocabulary->bytes.size;
        if (token.size == 0) continue;
        Slot *slot = slot_of(vocabulary, token);
        if (slot->size != 0 || token.size > LONGEST_TEXT) return BAD_ARGUMENT;
        *slot = (Slot){head_of(token), (uint32_t)token.size, id};
    }
    return OK;
}

static Status find_each(const Vocabulary *vocabulary, const Texts *wanted, uint32_t *places) {
    for (size_t i = 0; i < wanted->count; i++) {
        Text text;
        TRY(text_at(wanted, i, &text));
        places[i] = find_token(vocabulary, text);
    }
    return OK;
}

Status find_places(const Texts *tokens, const Texts *wanted, uint32_t *places) {
    if (tokens->count >= (size_t)1 << ID_BITS) return BAD_ARGUMENT;
    Vocabulary vocabulary = {0};
    Status status = vocabulary_init(&vocabulary, tokens);
    if (status == OK) status = find_each(&vocabulary, wanted, places);
    vocabulary_free(&vocabulary);
    return status;
}

void vocabulary_free(Vocabulary *vocabulary) {
    release(&vocabulary->bytes);
    free(vocabulary->offsets);
    free_table(vocabulary->slots, sizeof(Slot) << vocabulary->bits);
}
