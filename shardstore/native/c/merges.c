/* Filling the table of merges. A tokenizer.json lists them. tiktoken and SentencePiece only rank the tokens, and merge
 * any two neighbours that together spell one.
 */

#include "merges.h"

#define PREFETCH_DISTANCE 16

typedef struct {
    uint32_t left;
    uint32_t right;
    uint32_t merged;
    uint32_t rank;
} Rule;

/* Merge i joins the texts 2i and 2i + 1. One with an empty half can't occur in any text, and is left out. */
static Status read_listed_rules(const Vocabulary *vocabulary, const Texts *halves, Buffer *spelling, Buffer *rules) {
    if (halves->count / 2 >= NO_RANK) return BAD_ARGUMENT;
    for (uint32_t rank = 0; rank < halves->count / 2; rank++) {
        Text left, right;
        TRY(text_at(halves, 2 * rank, &left));
        TRY(text_at(halves, 2 * rank + 1, &right));
        if (left.size == 0 || right.size == 0) continue;
        spelling->size = 0;
        TRY(append(spelling, left.bytes, left.size));
        TRY(append(spelling, right.bytes, right.size));
        Rule rule = {
            .left = find_token(vocabulary, left),
            .right = find_token(vocabulary, right),
            .merged = find_token(vocabulary, text_of(spelling)),
            .rank = rank,
        };
        if (rule.left == NO_ID || rule.right == NO_ID || rule.merged == NO_ID) return BAD_ARGUMENT;
        TRY(append(rules, &rule, sizeof rule));
    }
    return OK;
}

static Status derive_rules(const Vocabulary *vocabulary, Numbers ranks, Buffer *rules) {
    if (ranks.count != vocabulary->count) return BAD_ARGUMENT;
    for (uint32_t id = 0; id < vocabulary->count; id++) {
        Text token = token_text(vocabulary, id);
        uint32_t rank = ranks.items[id];
        if (token.size > LONGEST_TOKEN || rank >= NO_RANK) return BAD_ARGUMENT;
        for (size_t middle = 1; middle < token.size; middle++) {
            uint32_t left = find_token(vocabulary, slice(token, 0, middle));
            if (left == NO_ID) continue;
            Rule rule = {left, find_token(vocabulary, slice(token, middle, token.size)), id, rank};
            if (rule.right != NO_ID) TRY(append(rules, &rule, sizeof rule));
        }
    }
    return OK;
}

/* If a pair is listed twice, the later counts, as it does in the reference. */
static void insert(Merges *merges, Rule rule) {
    uint64_t pair = pair_key(rule.left, rule.right);
    for (size_t at = first_bucket(merges, pair);; at = next_bucket(merges, at)) {
        PairBucket *bucket = &merges->buckets[at];
        for (int i = 0; i < PAIRS_IN_BUCKET; i++) {
            if (bucket->pairs[i] == 0 || bucket->pairs[i] == pair) {
                bucket->pairs[i] = pair;
                bucket->merges[i] = (Merge)rule.rank << RANK_SHIFT | rule.merged;
                return;
            }
        }
    }
}

static void note_join(Merges *merges, Text left, Text right) {
    merges->joins->by_bytes[256 * left.bytes[left.size - 1] + right.bytes[0]] = true;
    if (right.bytes[0] < 0xE0) return;
    uint32_t before = 0;
    uint32_t after = 0;
    for (size_t i = 1; i <= smaller(left.size, 3); i++) before = before << 8 | left.bytes[left.size - i];
    for (size_t i = 0; i < smaller(right.size, 3); i++) after = after << 8 | right.bytes[i];
    size_t bit = surroundings_bit(before, after);
    merges->joins->surroundings[bit / 8] |= 1 << bit % 8;
}

static void use_table(Merges *merges, Text table) {
    merges->table = table;
    merges->joins = (Joins *)table.bytes;
    merges->buckets = (PairBucket *)(table.bytes + sizeof(Joins));
    merges->bucket_count = (table.size - sizeof(Joins)) / sizeof(PairBucket);
}

/* Every merge must give an id of the vocabulary, and every search must come to an end. */
static Status take_table(Merges *merges, const Vocabulary *vocabulary, Text table) {
    if (table.size < sizeof(Joins) || table.size > UINT32_MAX * sizeof(PairBucket)) return BAD_ARGUMENT;
    use_table(merges, table);
    bool has_room = false, has_other_id = false;
    for (size_t at = 0; at < merges->bucket_count; at++) {
        const PairBucket *bucket = &merges->buckets[at];
        has_room |= bucket->pairs[PAIRS_IN_BUCKET - 1] == 0;
        for (int i = 0; i < PAIRS_IN_BUCKET; i++) {
            uint64_t pair = bucket->pairs[i] - 1, count = vocabulary->count;
            bool is_known = pair >> 32 < count && (uint32_t)pair < count;
            has_other_id |= bucket->pairs[i] != 0 && !is_known;
            has_other_id |= (bucket->merges[i] & (((Merge)1 << RANK_SHIFT) - 1)) >= count;
        }
    }
    return has_room && !has_other_id ? OK : BAD_ARGUMENT;
}

static Status fill(Merges *merges, const Vocabulary *vocabulary, const Rule *rules, size_t count) {
    if (count > INT32_MAX) return BAD_ARGUMENT;
    /* With one pair a bucket on average, 2% of them are full. */
    size_t size = sizeof(Joins) + (count + 1) * sizeof(PairBucket);
    uint8_t *table = allocate_table(size);
    if (table == NULL) return NO_MEMORY;
    use_table(merges, (Text){table, size});
    merges->owns_table = true;
    for (size_t i = 0; i < count; i++) {
        if (i + PREFETCH_DISTANCE < count) {
            prefetch_merge(merges, rules[i + PREFETCH_DISTANCE].left, rules[i + PREFETCH_DISTANCE].right);
        }
        insert(merges, rules[i]);
        note_join(merges, token_text(vocabulary, rules[i].left), token_text(vocabulary, rules[i].right));
    }
    return OK;
}

Status merges_init(Merges *merges, const Vocabulary *vocabulary, const Tables *tables) {
    if (tables->merge_table.size > 0) return take_table(merges, vocabulary, tables->merge_table);
    Buffer rules = {0};
    Buffer spelling = {0};
    Status status = tables->token_ranks.count > 0 ? derive_rules(vocabulary, tables->token_ranks, &rules)
                                                  : read_listed_rules(vocabulary, &tables->merges, &spelling, &rules);
    if (status == OK) status = fill(merges, vocabulary, (const Rule *)rules.bytes, rules.size / sizeof(Rule));
    release(&rules);
    release(&spelling);
    return status;
}

void merges_free(Merges *merges) {
    if (merges->owns_table) free_table((void *)merges->table.bytes, merges->table.size);
}
