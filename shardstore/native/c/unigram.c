/* Each token has a score, and a word is cut into the tokens whose scores have the highest sum (Viterbi's algorithm):
 *
 * 1. Go through the word by characters. Offer each token that starts there to the place where it ends, which keeps
 *    the best offer. If the character itself is no token, offer the unknown token for it.
 * 2. Walk back from the word's end, along the offers that were kept.
 *
 * Near ties are common, and rounding decides them. So the sums are made in the reference's order and precision.
 */

#include "unigram.h"

/* A sum matters only until the search has passed its place, so a ring of them will do. */
#define RING_SIZE (LONGEST_TOKEN + 1)
/* Past this, the sentencepiece library moves its float32 sums back to zero. */
#define LARGEST_FLOAT32_SUM 100000.0

/* The last token on the best way to a place: its size << ID_BITS | its id. It is 0 until the place gets an offer. */
typedef uint32_t Step;

typedef struct {
    Step *steps; /* by place */
    double sums[RING_SIZE];
    bool in_float32;
} Lattice;

static inline size_t size_of(Step step) {
    return step >> ID_BITS;
}

static inline uint32_t id_of(Step step) {
    return step & ((1u << ID_BITS) - 1);
}

Status unigram_init(Unigram *unigram, const Tables *tables) {
    size_t count = tables->vocabulary.count;
    if (tables->score_count != count || tables->unknown_id >= count) return BAD_ARGUMENT;
    TRY(trie_init(&unigram->trie, &tables->vocabulary));
    unigram->scores = malloc(count * sizeof(double));
    if (unigram->scores == NULL) return NO_MEMORY;
    memcpy(unigram->scores, tables->scores, count * sizeof(double));
    unigram->unknown_id = tables->unknown_id;
    unigram->unknown_score = tables->unknown_score;
    unigram->sums_in_float32 = tables->sums_in_float32;
    unigram->has_fallback = tables->fallback_ids.count == 256;
    if (unigram->has_fallback) memcpy(unigram->fallback_ids, tables->fallback_ids.items, sizeof unigram->fallback_ids);
    return OK;
}

void unigram_free(Unigram *unigram) {
    trie_free(&unigram->trie);
    free(unigram->scores);
}

/* Of two equal offers, the earlier stays. */
static inline void offer(Lattice *lattice, size_t start, size_t size, uint32_t id, double score) {
    double sum = lattice->sums[start % RING_SIZE] + score;
    if (lattice->in_float32) sum = (float)sum;
    size_t end = start + size;
    if (lattice->steps[end] == 0 || sum > lattice->sums[end % RING_SIZE]) {
        lattice->steps[end] = (Step)size << ID_BITS | id;
        lattice->sums[end % RING_SIZE] = sum;
    }
}

static void move_sums_to_zero(Lattice *lattice, size_t start, size_t word_size) {
    double offset = lattice->sums[start % RING_SIZE];
    for (size_t at = start; at <= word_size && at < start + RING_SIZE; at++) {
        double *sum = &lattice->sums[at % RING_SIZE];
        if (lattice->steps[at] != 0) *sum = (float)(*sum - offset);
    }
}

static void offer_tokens(const Unigram *unigram, Text word, Lattice *lattice) {
    const Node *nodes = nodes_of(&unigram->trie);
    for (size_t start = 0; start < word.size;) {
        double sum = lattice->sums[start % RING_SIZE];
        if (lattice->in_float32 && (sum < -LARGEST_FLOAT32_SUM || sum > LARGEST_FLOAT32_SUM)) {
            move_sums_to_zero(lattice, start, word.size);
        }
        size_t character_size = character_at(word, start).size;
        bool is_token = false;
        uint32_t node = ROOT;
        for (size_t size = 1; start + size <= word.size; size++) {
            node = trie_step(nodes, node, word.bytes[start + size - 1]);
            if (node == NO_NODE) break;
            uint32_t id = nodes[node].value;
            if (id == NO_ID) continue;
            offer(lattice, start, size, id, unigram->scores[id]);
            is_token |= size == character_size;
        }
        if (!is_token) offer(lattice, start, character_size, unigram->unknown_id, unigram->unknown_score);
        start += character_size;
    }
}

/* Writes the ids from last to first, and returns how many. Unknown characters in a row are one unknown token, unless
 * the model spells them in bytes. */
static size_t walk_back(const Unigram *unigram, Text word, const Step *steps, uint32_t *ids) {
    size_t count = 0;
    for (size_t end = word.size; end > 0; end -= size_of(steps[end])) {
        uint32_t id = id_of(steps[end]);
        bool is_unknown = id == unigram->unknown_id;
        if (is_unknown && unigram->has_fallback) {
            for (size_t i = 1; i <= size_of(steps[end]); i++) ids[count++] = unigram->fallback_ids[word.bytes[end - i]];
        } else if (!is_unknown || count == 0 || ids[count - 1] != id) {
            ids[count++] = id;
        }
    }
    return count;
}

static void reverse(uint32_t *ids, size_t count) {
    for (size_t i = 0; i < count / 2; i++) {
        uint32_t first = ids[i];
        ids[i] = ids[count - 1 - i];
        ids[count - 1 - i] = first;
    }
}

Status unigram_encode(const Unigram *unigram, Text word, Buffer *scratch, Buffer *ids) {
    TRY(reserve(ids, word.size * sizeof(uint32_t)));
    TRY(empty_and_reserve(scratch, (word.size + 1) * sizeof(Step)));
    Lattice lattice; /* Its ring is too large to clear for each word, and no sum is read before it is written. */
    lattice.steps = memset(scratch->bytes, 0, (word.size + 1) * sizeof(Step));
    lattice.sums[0] = 0;
    lattice.in_float32 = unigram->sums_in_float32;
    offer_tokens(unigram, word, &lattice);

    size_t count = walk_back(unigram, word, lattice.steps, end_of_ids(ids));
    reverse(end_of_ids(ids), count);
    ids->size += count * sizeof(uint32_t);
    return OK;
}
