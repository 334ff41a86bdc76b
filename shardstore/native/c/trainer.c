/* trainer.h has the rule. All distinct words stand in one row of cells, with a cell for each byte and an edge between
 * two words. A token's first cell has its id, and its last cell has it too, with the bit LAST. So both neighbours of a
 * token are found at once. With the tokens "the" and "n":
 *
 *     EDGE   the   (stale)   the|LAST   n   EDGE
 */

#include "trainer.h"

#define LAST 0x80000000u
#define EDGE 0x7FFFFFFFu
#define MOST_TOKENS (1u << 30)
#define NOT_KEPT SIZE_MAX
#define FIRST_SLOTS 4096
#define LOOK_AHEAD 8

/* Gives the items of a buffer, and their number. */
#define ITEMS(type, buffer) ((type *)(buffer).bytes)
#define COUNT(type, buffer) ((buffer).size / sizeof(type))

typedef struct {
    uint32_t token;
    uint32_t times; /* how often its word occurs. A word that occurs more than 2^32 times stands there several times. */
} Cell;

typedef uint64_t PairKey; /* of a pair: the left id in the upper half, and the right id in the lower */

/* A slot of a hash table with open addressing. A pair that was too rare from the start never gets one. */
typedef struct {
    PairKey key;
    uint64_t count;
    size_t first_place;   /* in `places` */
    uint32_t place_count; /* 0 in a free slot */
} Pair;

typedef struct {
    uint64_t count; /* as it was when this entered the heap */
    PairKey key;
} Candidate;

/* A pair that is being found. While a merge makes the token m, number 2x is (x, m), and 2x + 1 is (m, x). */
typedef struct {
    uint64_t count;
    size_t next_place; /* where its next place is to be listed, or NOT_KEPT */
    uint32_t place_count;
} NewPair;

typedef struct {
    uint32_t new_pair;
    uint32_t cell;
} NewPlace;

struct Trainer {
    uint64_t least_count;
    Cell *cells;
    size_t cell_count;
    Buffer token_sizes; /* uint32, by id */
    Pair *pairs;
    size_t slot_count; /* a power of two */
    size_t pair_count;
    Buffer places; /* uint32: for each pair in turn, the cells at which it starts, from left to right */
    Buffer heap;   /* Candidate */

    /* During one merge */
    Buffer new_pairs;  /* NewPair, by number */
    Buffer touched;    /* uint32: the numbers of those that occur */
    Buffer new_places; /* NewPlace */
};

void trainer_free(Trainer *trainer) {
    free_table(trainer->cells, trainer->cell_count * sizeof(Cell));
    free_table(trainer->pairs, trainer->slot_count * sizeof(Pair));
    Buffer *buffers[] = {&trainer->token_sizes, &trainer->places,  &trainer->heap,
                         &trainer->new_pairs,   &trainer->touched, &trainer->new_places};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) release(buffers[i]);
    free(trainer);
}

/* The table of pairs */

static inline PairKey key_of_pair(uint32_t left, uint32_t right) {
    return (PairKey)left << 32 | right;
}

static inline size_t first_slot(const Trainer *trainer, PairKey key) {
    uint64_t hash = key * 0x9E3779B97F4A7C15;
    hash = (hash ^ (hash >> 32)) * 0xD6E8FEB86659FD93;
    return (hash >> 32) & (trainer->slot_count - 1);
}

/* Returns the pair's slot, or else the free one where it belongs. */
static inline Pair *slot_for(const Trainer *trainer, PairKey key) {
    size_t at = first_slot(trainer, key);
    while (trainer->pairs[at].place_count != 0 && trainer->pairs[at].key != key) {
        at = (at + 1) & (trainer->slot_count - 1);
    }
    return &trainer->pairs[at];
}

/* Makes a larger table, without the pairs that have become too rare. */
static Status grow_pairs(Trainer *trainer) {
    Pair *old = trainer->pairs;
    size_t old_count = trainer->slot_count;
    size_t slot_count = old_count == 0 ? FIRST_SLOTS : 2 * old_count;
    Pair *pairs = allocate_table(slot_count * sizeof(Pair));
    if (pairs == NULL) return NO_MEMORY;
    trainer->pairs = pairs;
    trainer->slot_count = slot_count;
    trainer->pair_count = 0;
    for (size_t at = 0; at < old_count; at++) {
        if (old[at].place_count == 0 || old[at].count < trainer->least_count) continue;
        *slot_for(trainer, old[at].key) = old[at];
        trainer->pair_count++;
    }
    free_table(old, old_count * sizeof(Pair));
    return OK;
}

/* The heap, whose first candidate is the best */

static inline bool is_better(Candidate one, Candidate other) {
    return one.count != other.count ? one.count > other.count : one.key < other.key;
}

static Status push_candidate(Trainer *trainer, Candidate candidate) {
    size_t at = COUNT(Candidate, trainer->heap);
    TRY(append(&trainer->heap, &candidate, sizeof candidate));
    Candidate *heap = ITEMS(Candidate, trainer->heap);
    while (at > 0 && is_better(candidate, heap[(at - 1) / 2])) {
        heap[at] = heap[(at - 1) / 2];
        at = (at - 1) / 2;
    }
    heap[at] = candidate;
    return OK;
}

static Candidate pop_candidate(Trainer *trainer) {
    Candidate *heap = ITEMS(Candidate, trainer->heap);
    trainer->heap.size -= sizeof(Candidate);
    size_t count = COUNT(Candidate, trainer->heap);
    Candidate best = heap[0], moving = heap[count];
    size_t at = 0;
    for (size_t child = 1; child < count; child = 2 * at + 1) {
        if (child + 1 < count && is_better(heap[child + 1], heap[child])) child++;
        if (!is_better(heap[child], moving)) break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = moving;
    return best;
}

/* New pairs */

/* Enters a pair whose places have all been counted, and sets aside the room to list them. */
static Status keep_if_frequent(Trainer *trainer, PairKey key, NewPair *found) {
    found->next_place = NOT_KEPT;
    if (found->count < trainer->least_count) return OK;
    if (3 * (trainer->pair_count + 1) > 2 * trainer->slot_count) TRY(grow_pairs(trainer));
    found->next_place = COUNT(uint32_t, trainer->places);
    TRY(reserve(&trainer->places, found->place_count * sizeof(uint32_t)));
    trainer->places.size += found->place_count * sizeof(uint32_t);
    *slot_for(trainer, key) = (Pair){key, found->count, found->next_place, found->place_count};
    trainer->pair_count++;
    return push_candidate(trainer, (Candidate){found->count, key});
}

static inline void list_place(Trainer *trainer, NewPair *found, uint32_t cell) {
    if (found->next_place != NOT_KEPT) ITEMS(uint32_t, trainer->places)[found->next_place++] = cell;
}

static Status append_zeros(Buffer *buffer, size_t size) {
    TRY(reserve(buffer, size));
    memset(buffer->bytes + buffer->size, 0, size);
    buffer->size += size;
    return OK;
}

static Status add_token(Trainer *trainer, uint32_t size) {
    TRY(append(&trainer->token_sizes, &size, sizeof size));
    return append_zeros(&trainer->new_pairs, 2 * sizeof(NewPair));
}

/* The start */

static inline uint64_t copies_of(const CountedWord *word) {
    return word->count / UINT32_MAX + (word->count % UINT32_MAX != 0);
}

static Status lay_out_cells(Trainer *trainer, const WordCounts *words, const uint8_t *byte_ids) {
    uint64_t total = 1;
    for (size_t at = 0; at < words->slot_count; at++) {
        total += copies_of(&words->slots[at]) * ((uint64_t)words->slots[at].size + 1);
        if (total > UINT32_MAX) return BAD_ARGUMENT;
    }
    Cell *cell = trainer->cells = allocate_table(total * sizeof(Cell));
    if (cell == NULL) return NO_MEMORY;
    trainer->cell_count = total;
    (cell++)->token = EDGE;
    for (size_t at = 0; at < words->slot_count; at++) {
        for (uint64_t left = words->slots[at].count; left > 0;) {
            Text word = spelling_of(words, &words->slots[at]);
            uint32_t times = (uint32_t)smaller(left, UINT32_MAX);
            for (size_t i = 0; i < word.size; i++) *cell++ = (Cell){byte_ids[word.bytes[i]], times};
            (cell++)->token = EDGE;
            left -= times;
        }
    }
    return OK;
}

/* Returns the pair of bytes that starts at a cell, out of all 256 x 256, or NULL at an edge. */
static inline NewPair *byte_pair_at(const Cell *cell, NewPair *byte_pairs) {
    return cell[0].token == EDGE || cell[1].token == EDGE ? NULL : &byte_pairs[cell[0].token << 8 | cell[1].token];
}

static Status find_byte_pairs(Trainer *trainer, NewPair *byte_pairs) {
    for (size_t at = 0; at + 1 < trainer->cell_count; at++) {
        NewPair *found = byte_pair_at(&trainer->cells[at], byte_pairs);
        if (found == NULL) continue;
        found->count += trainer->cells[at].times;
        found->place_count++;
    }
    for (uint32_t both = 0; both < 1 << 16; both++) {
        TRY(keep_if_frequent(trainer, key_of_pair(both >> 8, both & 255), &byte_pairs[both]));
    }
    for (size_t at = 0; at + 1 < trainer->cell_count; at++) {
        NewPair *found = byte_pair_at(&trainer->cells[at], byte_pairs);
        if (found != NULL) list_place(trainer, found, (uint32_t)at);
    }
    return OK;
}

static Status start(Trainer *trainer, WordCounts *words, Text byte_ids) {
    if (byte_ids.size != 256) return BAD_ARGUMENT;
    TRY(lay_out_cells(trainer, words, byte_ids.bytes));
    word_counts_free(words);
    for (int byte = 0; byte < 256; byte++) TRY(add_token(trainer, 1));
    TRY(grow_pairs(trainer));
    NewPair *byte_pairs = calloc(1 << 16, sizeof(NewPair));
    Status status = byte_pairs == NULL ? NO_MEMORY : find_byte_pairs(trainer, byte_pairs);
    free(byte_pairs);
    return status;
}

Status trainer_new(WordCounts *words, Text byte_ids, uint64_t least_count, Trainer **result) {
    Trainer *trainer = calloc(1, sizeof(Trainer));
    if (trainer == NULL) return NO_MEMORY;
    trainer->least_count = least_count > 0 ? least_count : 1;
    Status status = start(trainer, words, byte_ids);
    if (status != OK) {
        trainer_free(trainer);
        return status;
    }
    *result = trainer;
    return OK;
}

/* One merge */

typedef struct {
    uint32_t left, right, merged;
} Merging;

static inline Status note_new_place(Trainer *trainer, uint32_t number, uint32_t cell, uint32_t times) {
    NewPair *found = &ITEMS(NewPair, trainer->new_pairs)[number];
    if (found->place_count++ == 0) TRY(append(&trainer->touched, &number, sizeof number));
    found->count += times;
    return append(&trainer->new_places, &(NewPlace){number, cell}, sizeof(NewPlace));
}

/* Merges the pair wherever it still stands, and notes the neighbours of each new token. */
static Status merge_in_words(Trainer *trainer, Pair pair, Merging ids) {
    const uint32_t *sizes = ITEMS(uint32_t, trainer->token_sizes);
    const uint32_t *places = ITEMS(uint32_t, trainer->places) + pair.first_place;
    uint32_t left_size = sizes[ids.left], size = sizes[ids.merged];
    for (uint32_t i = 0; i < pair.place_count; i++) {
        if (i + LOOK_AHEAD < pair.place_count) __builtin_prefetch(&trainer->cells[places[i + LOOK_AHEAD]]);
        Cell *cell = &trainer->cells[places[i]];
        if (cell->token != ids.left || cell[left_size].token != ids.right) continue;
        cell[left_size].token = cell[size - 1].token = ids.merged | LAST;
        cell->token = ids.merged;

        /* Where the pair stands twice in a row, the first notes (merged, merged) for both. */
        uint32_t before = cell[-1].token & ~LAST, after = cell[size].token;
        if (after == ids.left && cell[size + left_size].token == ids.right) after = ids.merged;
        if (before != EDGE && before != ids.merged) {
            TRY(note_new_place(trainer, 2 * before, places[i] - sizes[before], cell->times));
        }
        if (after != EDGE) TRY(note_new_place(trainer, 2 * after + 1, places[i], cell->times));
    }
    return OK;
}

static inline PairKey new_key(uint32_t number, Merging ids) {
    return number % 2 == 0 ? key_of_pair(number / 2, ids.merged) : key_of_pair(ids.merged, number / 2);
}

/* Returns the pair that stood wherever this new one now stands. */
static inline PairKey replaced_key(uint32_t number, Merging ids) {
    uint32_t neighbour = number / 2;
    if (number % 2 == 0) return key_of_pair(neighbour, ids.left);
    return key_of_pair(ids.right, neighbour == ids.merged ? ids.left : neighbour);
}

/* Moves the counts from the pairs that the merge has broken up to those that it has made. */
static Status update_pairs(Trainer *trainer, Merging ids) {
    NewPair *new_pairs = ITEMS(NewPair, trainer->new_pairs);
    const uint32_t *touched = ITEMS(uint32_t, trainer->touched);
    size_t touched_count = COUNT(uint32_t, trainer->touched);
    for (size_t i = 0; i < touched_count; i++) {
        if (i + LOOK_AHEAD < touched_count) {
            __builtin_prefetch(&trainer->pairs[first_slot(trainer, replaced_key(touched[i + LOOK_AHEAD], ids))]);
            __builtin_prefetch(&trainer->pairs[first_slot(trainer, new_key(touched[i + LOOK_AHEAD], ids))]);
        }
        NewPair *found = &new_pairs[touched[i]];
        Pair *replaced = slot_for(trainer, replaced_key(touched[i], ids));
        if (replaced->place_count != 0) replaced->count -= found->count;
        TRY(keep_if_frequent(trainer, new_key(touched[i], ids), found));
    }
    const NewPlace *new_places = ITEMS(NewPlace, trainer->new_places);
    for (size_t i = 0; i < COUNT(NewPlace, trainer->new_places); i++) {
        list_place(trainer, &new_pairs[new_places[i].new_pair], new_places[i].cell);
    }
    for (size_t i = 0; i < touched_count; i++) new_pairs[touched[i]] = (NewPair){0};
    trainer->touched.size = trainer->new_places.size = 0;
    return OK;
}

static Status merge(Trainer *trainer, Pair pair, Buffer *merges) {
    const uint32_t *sizes = ITEMS(uint32_t, trainer->token_sizes);
    Merging ids = {(uint32_t)(pair.key >> 32), (uint32_t)pair.key, (uint32_t)COUNT(uint32_t, trainer->token_sizes)};
    if (ids.merged >= MOST_TOKENS) return BAD_ARGUMENT;
    TRY(add_token(trainer, sizes[ids.left] + sizes[ids.right]));
    TRY(merge_in_words(trainer, pair, ids));
    TRY(update_pairs(trainer, ids));
    return append(merges, (uint32_t[]){ids.left, ids.right}, 2 * sizeof(uint32_t));
}

Status train_further(Trainer *trainer, size_t most, Buffer *merges) {
    while (most > 0 && trainer->heap.size > 0) {
        Candidate best = pop_candidate(trainer);
        Pair pair = *slot_for(trainer, best.key);
        if (pair.count == best.count) {
            TRY(merge(trainer, pair, merges));
            most--;
        } else if (pair.count >= trainer->least_count) {
            TRY(push_candidate(trainer, (Candidate){pair.count, pair.key}));
        }
    }
    return OK;
}
