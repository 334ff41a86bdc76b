/* Finding, announcing and checking ranges of mapped files. read/checked.py does the same in Python. */

#define _DEFAULT_SOURCE

#include "shards.h"

#include <sys/mman.h>
#include <unistd.h>

#include "sums.h"

size_t shard_of(const Shards *shards, int64_t token) {
    size_t low = 0;
    for (size_t count = shards->shard_count; count > 1; count -= count / 2) {
        if (shards->edges[low + count / 2] <= token) low += count / 2;
    }
    return low;
}

Status open_range(const Shards *shards, FileKind kind, size_t shard, size_t start, size_t stop, Range *range) {
    *range = (Range){shards->file(shards->context, kind, shard), shard, start, stop, kind};
    if (range->file.bytes == NULL) return UNPROVEN;
    if (start >= stop || stop > range->file.size) return BAD_ARGUMENT;
    size_t bits = 8 * shards->checked_sizes[kind], first_bit = (size_t)shards->layouts[shard].files[kind].first_bit;
    return bits == 0 || (first_bit < bits && (stop - 1) / CHECKED_BLOCK < bits - first_bit) ? OK : BAD_ARGUMENT;
}

static size_t bit_of(const Shards *shards, const Range *range, size_t block) {
    return (size_t)shards->layouts[range->shard].files[range->kind].first_bit + block;
}

static bool is_checked(const Shards *shards, const Range *range, size_t block) {
    size_t bit = bit_of(shards, range, block);
    return shards->checked_sizes[range->kind] == 0 || shards->checked[range->kind][bit / 8] >> bit % 8 & 1;
}

/* NULL if the .sums isn't at hand. */
static const uint8_t *stored_sum(const Shards *shards, const Range *range, size_t block) {
    Text sums = shards->file(shards->context, SUMS, range->shard);
    size_t number = (size_t)shards->layouts[range->shard].files[range->kind].first_sum + block;
    return number < sums.size / sizeof(uint32_t) ? sums.bytes + number * sizeof(uint32_t) : NULL;
}

Status check_range(const Shards *shards, const Range *range) {
    for (size_t block = range->start / CHECKED_BLOCK; block * CHECKED_BLOCK < range->stop; block++) {
        if (is_checked(shards, range, block)) continue;
        const uint8_t *stored = stored_sum(shards, range, block);
        if (stored == NULL) return UNPROVEN;
        uint32_t key = (uint32_t)shards->layouts[range->shard].files[range->kind].key;
        uint32_t sum = sum_of_block(range->file, block) ^ key;
        if (memcmp(stored, &sum, sizeof sum) != 0) return UNPROVEN;
        size_t bit = bit_of(shards, range, block);
        shards->checked[range->kind][bit / 8] |= (uint8_t)(1 << bit % 8);
    }
    return OK;
}

static void announce(const uint8_t *bytes, size_t size) {
    size_t into_page = (uintptr_t)bytes % (size_t)sysconf(_SC_PAGESIZE);
    madvise((void *)((uintptr_t)bytes - into_page), into_page + size, MADV_WILLNEED);
}

void announce_range(const Shards *shards, const Range *range) {
    announce(range->file.bytes + range->start, range->stop - range->start);
    size_t block = range->start / CHECKED_BLOCK;
    const uint8_t *stored = is_checked(shards, range, block) ? NULL : stored_sum(shards, range, block);
    if (stored != NULL) announce(stored, sizeof(uint32_t));
}
