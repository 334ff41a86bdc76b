/* BPE for long words, such as a line of 50,000 "=". Scanning for the best merge would be quadratic, so a tournament
 * keeps it at hand: each entry of a level holds the best of eight entries below it, and the top holds the best of all.
 */

#include "bpe.h"

#define GROUP 8
#define MOST_LEVELS 12 /* 8^11 is more than LONGEST_TEXT */

/* There is one for each starting token. A merged token spans several, and only its first and its last are in use. */
typedef struct {
    uint32_t link;   /* in a token's first symbol: where the next token starts. In its last: where it starts itself */
    uint32_t rank;   /* of the merge with the next token, or NO_RANK */
} Symbol;

typedef struct {
    const Merges *merges;
    uint32_t *ids;
    Symbol *symbols;
    size_t count;
    uint64_t *levels[MOST_LEVELS]; /* An entry is rank << 32 | place, so that ties go to the left. */
    size_t level_sizes[MOST_LEVELS];
    size_t top;
} Tournament;

static uint64_t best_of_group(const Tournament *tournament, size_t level, size_t group) {
    size_t below = level == 0 ? tournament->count : tournament->level_sizes[level - 1];
    size_t stop = smaller((group + 1) * GROUP, below);
    uint64_t best = UINT64_MAX;
    for (size_t i = group * GROUP; i < stop; i++) {
        uint64_t entry =
            level == 0 ? (uint64_t)tournament->symbols[i].rank << 32 | i : tournament->levels[level - 1][i];
        best = entry < best ? entry : best;
    }
    return best;
}

/* Plays the matches again that the symbol at `place` took part in, as far up as their results change. */
static void replay(Tournament *tournament, size_t place) {
    for (size_t level = 0; level <= tournament->top; level++) {
        place /= GROUP;
        uint64_t best = best_of_group(tournament, level, place);
        if (tournament->levels[level][place] == best) return;
        tournament->levels[level][place] = best;
    }
}

static Merge merge_at(const Tournament *tournament, size_t place) {
    size_t next = tournament->symbols[place].link;
    if (next >= tournament->count) return NO_MERGE;
    return find_merge(tournament->merges, tournament->ids[place], tournament->ids[next]);
}

/* The merged id isn't kept, but looked up again: one word can have a hundred million symbols. */
static void look_up_rank(Tournament *tournament, size_t place) {
    tournament->symbols[place].rank = (uint32_t)(merge_at(tournament, place) >> RANK_SHIFT);
}

static Status set_up(Tournament *tournament, Buffer *scratch) {
    size_t count = tournament->count;
    size_t entries = count / (GROUP - 1) + MOST_LEVELS; /* of all levels together, at most */
    TRY(empty_and_reserve(scratch, entries * sizeof(uint64_t) + count * sizeof(Symbol)));
    uint64_t *unused = (uint64_t *)scratch->bytes;
    tournament->symbols = (Symbol *)(unused + entries);
    for (size_t place = 0; place < count; place++) {
        tournament->symbols[place].link = (uint32_t)(place + 1);
        look_up_rank(tournament, place);
    }
    size_t size = count;
    for (size_t level = 0; size > 1; level++) {
        size = (size + GROUP - 1) / GROUP;
        tournament->levels[level] = unused;
        tournament->level_sizes[level] = size;
        tournament->top = level;
        for (size_t group = 0; group < size; group++) *unused++ = best_of_group(tournament, level, group);
    }
    return OK;
}

static size_t previous_token(const Symbol *symbols, size_t place) {
    size_t last = place - 1;
    bool is_one_symbol = symbols[last].link == place;
    return is_one_symbol ? last : symbols[last].link;
}

static void apply_merge(Tournament *tournament, size_t left) {
    Symbol *symbols = tournament->symbols;
    size_t right = symbols[left].link;
    uint32_t after = symbols[right].link;
    tournament->ids[left] = (uint32_t)merge_at(tournament, left);
    symbols[left].link = after;
    symbols[after - 1].link = (uint32_t)left;

    symbols[right].rank = NO_RANK;
    look_up_rank(tournament, left);
    size_t before = left > 0 ? previous_token(symbols, left) : left;
    if (before != left) look_up_rank(tournament, before);

    replay(tournament, left);
    if (right / GROUP != left / GROUP) replay(tournament, right);
    if (before / GROUP != left / GROUP) replay(tournament, before);
}

Status merge_long(const Merges *merges, uint32_t *ids, size_t *count, Buffer *scratch) {
    Tournament tournament = {.merges = merges, .ids = ids, .count = *count};
    TRY(set_up(&tournament, scratch));
    const uint64_t *winner = tournament.levels[tournament.top];
    while (*winner >> 32 != NO_RANK) apply_merge(&tournament, (uint32_t)*winner);

    size_t kept = 0;
    for (size_t place = 0; place < *count; place = tournament.symbols[place].link) ids[kept++] = ids[place];
    *count = kept;
    return OK;
}
