/* A table of words. A word of one byte holds no pair of tokens, so it is never counted. */

#include "word_counts.h"

#define FIRST_SLOTS 4096
#define LOOKED_UP_TOGETHER 64 /* words whose slots are fetched at once, so that the waits for memory overlap */

static void free_slots(WordCounts *counts) {
    free_table(counts->slots, counts->slot_count * sizeof(CountedWord));
}

void word_counts_free(WordCounts *counts) {
    free_slots(counts);
    release(&counts->spellings);
    release(&counts->found);
    *counts = (WordCounts){0};
}

/* Reads up to 8 bytes of the word from `at` on. There must be 8 readable bytes there. */
static inline uint64_t part_of(Text word, size_t at) {
    uint64_t bytes = load_8_bytes(word.bytes + at);
    return word.size - at >= 8 ? bytes : bytes & (((uint64_t)1 << 8 * (word.size - at)) - 1);
}

static inline uint64_t scramble(uint64_t value) {
    value *= 0x9E3779B97F4A7C15;
    return value ^ (value >> 29);
}

/* Returns the slot's contents for a word that has padding after it, but for the place of its spelling. */
static inline CountedWord described(Text word, uint64_t count) {
    uint64_t head = part_of(word, 0);
    uint64_t hash = scramble(head) + word.size;
    for (size_t at = 8; at < word.size; at += 8) hash = scramble(hash) + part_of(word, at);
    return (CountedWord){.head = head, .count = count, .size = (uint32_t)word.size, .hash = scramble(hash) >> 32};
}

/* Makes sure that the table stays at most half full with so many more words. */
static Status make_room(WordCounts *counts, size_t more) {
    if (2 * (counts->word_count + more) <= counts->slot_count) return OK;
    size_t slot_count = counts->slot_count == 0 ? FIRST_SLOTS : 2 * counts->slot_count;
    CountedWord *slots = allocate_table(slot_count * sizeof(CountedWord));
    if (slots == NULL) return NO_MEMORY;
    for (size_t old = 0; old < counts->slot_count; old++) {
        if (counts->slots[old].count == 0) continue;
        size_t at = counts->slots[old].hash & (slot_count - 1);
        while (slots[at].count != 0) at = (at + 1) & (slot_count - 1);
        slots[at] = counts->slots[old];
    }
    free_slots(counts);
    counts->slots = slots;
    counts->slot_count = slot_count;
    return OK;
}

/* The table must have room. */
static inline Status count_word(WordCounts *counts, CountedWord word, const uint8_t *bytes) {
    size_t mask = counts->slot_count - 1;
    size_t at = word.hash & mask;
    for (CountedWord *slot; (slot = &counts->slots[at])->count != 0; at = (at + 1) & mask) {
        if (slot->head != word.head || slot->size != word.size || slot->hash != word.hash) continue;
        if (word.size > 8 && memcmp(spelling_of(counts, slot).bytes, bytes, word.size) != 0) continue;
        slot->count += word.count;
        return OK;
    }
    word.start = counts->spellings.size;
    TRY(append(&counts->spellings, bytes, word.size));
    counts->slots[at] = word;
    counts->word_count++;
    return OK;
}

static Status count_found_words(WordCounts *counts) {
    const Text *found = (const Text *)counts->found.bytes;
    size_t total = counts->found.size / sizeof(Text);
    for (size_t first = 0; first < total; first += LOOKED_UP_TOGETHER) {
        size_t count = smaller(LOOKED_UP_TOGETHER, total - first);
        TRY(make_room(counts, count));
        CountedWord words[LOOKED_UP_TOGETHER];
        for (size_t i = 0; i < count; i++) {
            words[i] = described(found[first + i], 1);
            __builtin_prefetch(&counts->slots[words[i].hash & (counts->slot_count - 1)]);
        }
        for (size_t i = 0; i < count; i++) TRY(count_word(counts, words[i], found[first + i].bytes));
    }
    return OK;
}

static Status note_word(void *counts, Text word) {
    return word.size > 1 ? append(&((WordCounts *)counts)->found, &word, sizeof word) : OK;
}

/* Lists the text's words in `counts->found`. They point into the encoder's padded copy of the text. */
static Status find_words(WordCounts *counts, Encoder *encoder, Text given) {
    const Model *model = encoder->model;
    if (given.size > LONGEST_TEXT) return UNPROVEN;
    counts->found.size = 0;
    encoder->words.size = 0;
    if (given.size == 0) return OK;
    TRY(append(&encoder->words, given.bytes, given.size));
    memset(encoder->words.bytes + given.size, 0, PADDING);
    Text text = text_of(&encoder->words);
    if (model->splitter.step_count > 0) {
        return split_words(&model->splitter, encoder->reference, text, note_word, counts);
    }

    TRY(empty_and_reserve(&encoder->kinds, text.size));
    TRY(classify(encoder, text, encoder->kinds.bytes));
    Words words = words_of(&model->splitting, (Piece){text, encoder->kinds.bytes, true});
    for (Text word; next_word(&words, &word);) TRY(note_word(counts, word));
    return OK;
}

static Status count_each_text(WordCounts *counts, Encoder *encoder, const Texts *texts, uint8_t *is_unproven) {
    for (size_t i = 0; i < texts->count; i++) {
        Text text;
        TRY(text_at(texts, i, &text));
        Status status = find_words(counts, encoder, text);
        is_unproven[i] = status == UNPROVEN;
        if (status == UNPROVEN) continue;
        TRY(status);
        TRY(count_found_words(counts));
    }
    return OK;
}

Status count_words(WordCounts *counts, Encoder *encoder, const Reference *reference, const Texts *texts,
                   uint8_t *is_unproven) {
    encoder->reference = reference;
    Status status = count_each_text(counts, encoder, texts, is_unproven);
    encoder->reference = NULL;
    return status;
}

Status add_words(WordCounts *counts, const Texts *words, const uint64_t *times) {
    Buffer *padded = &counts->found;
    for (size_t i = 0; i < words->count; i++) {
        Text word;
        TRY(text_at(words, i, &word));
        if (word.size > LONGEST_TEXT) return BAD_ARGUMENT;
        if (word.size < 2 || times[i] == 0) continue;
        padded->size = 0;
        TRY(append(padded, word.bytes, word.size));
        TRY(make_room(counts, 1));
        TRY(count_word(counts, described(text_of(padded), times[i]), word.bytes));
    }
    return OK;
}

Status move_counts(WordCounts *counts, WordCounts *other) {
    /* Words come in the order of their hashes here, and would pile up in a table that is smaller than the other. */
    while (counts->slot_count < other->slot_count) TRY(make_room(counts, counts->slot_count + 1));
    for (size_t at = 0; at < other->slot_count; at++) {
        const CountedWord *word = &other->slots[at];
        if (word->count == 0) continue;
        TRY(make_room(counts, 1));
        TRY(count_word(counts, *word, spelling_of(other, word).bytes));
    }
    word_counts_free(other);
    return OK;
}
