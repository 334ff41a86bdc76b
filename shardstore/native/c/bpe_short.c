/* BPE for many short parts at once.
 *
 * Each merge needs two look-ups in a table that is too large for the processor's caches, and the next merge of the
 * same part depends on them. So the parts take turns: each makes one merge, asks for the memory that it will need
 * next, and lets the others work while that arrives.
 */

#include "bpe.h"

#define EDGE ((uint32_t)1 << ID_BITS) /* an id that no token has */
#define PLACE_SHIFT 32
#define SCAN_STEP 8

/* The place is written below the rank, so that of two equal merges the left one is the smaller. */
static inline void look_up_candidate(const Merges *merges, Part *part, size_t place) {
    Merge merge = find_merge(merges, part->tokens[place], part->tokens[part->next[place]]);
    part->candidates[place] = merge | (Merge)place << PLACE_SHIFT;
}

static void link_tokens(const Merges *merges, Part *part) {
    part->tokens[0] = part->tokens[part->count + 1] = EDGE;
    for (size_t place = 0; place <= part->count; place++) {
        part->next[place] = (uint8_t)(place + 1);
        part->previous[place + 1] = (uint8_t)place;
    }
    for (size_t place = 1; place < part->count; place++) {
        prefetch_merge(merges, part->tokens[place], part->tokens[place + 1]);
    }
}

static void look_up_all_candidates(const Merges *merges, Part *part) {
    size_t last_step = part->count / SCAN_STEP * SCAN_STEP;
    for (size_t i = 0; i < SCAN_STEP; i++) part->candidates[last_step + i] = NO_MERGE;
    part->candidates[0] = NO_MERGE;
    for (size_t place = 1; place < part->count; place++) look_up_candidate(merges, part, place);
}

/* Whole steps make the loop's length easier for the processor to predict. */
static inline Merge best_candidate(const Part *part) {
    Merge best = NO_MERGE;
    for (size_t start = 0; start < part->count; start += SCAN_STEP) {
        for (size_t i = 0; i < SCAN_STEP; i++) best = smaller(best, part->candidates[start + i]);
    }
    return best;
}

/* Returns false if there is no merge left. */
static inline bool apply_best_merge(const Merges *merges, Part *part) {
    Merge best = best_candidate(part);
    if (best == NO_MERGE) return false;
    size_t left = (uint8_t)(best >> PLACE_SHIFT);
    size_t right = part->next[left];
    size_t after = part->next[right];
    uint32_t merged = (uint32_t)best;
    part->tokens[left] = merged;
    part->next[left] = (uint8_t)after;
    part->previous[after] = (uint8_t)left;
    part->candidates[right] = NO_MERGE;
    part->latest = left;
    prefetch_merge(merges, part->tokens[part->previous[left]], merged);
    prefetch_merge(merges, merged, part->tokens[after]);
    return true;
}

static void close_gaps(Part *part) {
    size_t kept = 0;
    for (size_t place = 1; place <= part->count; place = part->next[place]) part->tokens[++kept] = part->tokens[place];
    part->count = kept;
}

void merge_short(const Merges *merges, Part **parts, size_t count) {
    Part *active[MOST_QUEUED_PARTS];
    size_t active_count = 0;
    for (size_t i = 0; i < count; i++) link_tokens(merges, parts[i]);
    for (size_t i = 0; i < count; i++) {
        look_up_all_candidates(merges, parts[i]);
        if (apply_best_merge(merges, parts[i])) active[active_count++] = parts[i];
    }
    while (active_count > 0) {
        size_t still_active = 0;
        for (size_t i = 0; i < active_count; i++) {
            Part *part = active[i];
            look_up_candidate(merges, part, part->previous[part->latest]);
            look_up_candidate(merges, part, part->latest);
            if (apply_best_merge(merges, part)) active[still_active++] = part;
        }
        active_count = still_active;
    }
    for (size_t i = 0; i < count; i++) close_gaps(parts[i]);
}
