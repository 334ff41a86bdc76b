/* Finding, announcing and checking ranges of mapped files. read/files/mapped.py does the same in Python. */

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

/* A bit only ever goes from 0 to 1, and says nothing about other memory. So no ordering is needed. */
static bool is_checked(const Range *range, size_t block) {
    size_t bit = range->first_bit + block;
    return __atomic_load_n(&range->checked[bit / 8], __ATOMIC_RELAXED) >> bit % 8 & 1;
}

static void set_checked(const Range *range, size_t block) {
    size_t bit = range->first_bit + block;
    __atomic_fetch_or(&range->checked[bit / 8], (uint8_t)(1 << bit % 8), __ATOMIC_RELAXED);
}

Status open_range(const Shards *shards, FileKind kind, size_t shard, size_t start, size_t stop, Range *range) {
    const FileLayout *layout = &shards->layouts[shard].files[kind];
    *range = (Range){.file = shards->file(shards->context, kind, shard), .start = start, .stop = stop};
    if (range->file.bytes == NULL) return UNPROVEN;
    if (start >= stop || stop > range->file.size) return BAD_ARGUMENT;

    size_t bits = 8 * shards->checked_sizes[kind], last_block = (stop - 1) / CHECKED_BLOCK;
    if (bits == 0) return OK;
    range->first_bit = (size_t)layout->first_bit;
    if (range->first_bit >= bits || last_block >= bits - range->first_bit) return BAD_ARGUMENT;
    range->checked = shards->checked[kind];
    size_t block = start / CHECKED_BLOCK;
    while (block <= last_block && is_checked(range, block)) block++;
    if (block > last_block) {
        range->checked = NULL;
        return OK;
    }

    Text sums = shards->file(shards->context, SUMS, shard);
    size_t sum_count = sums.size / sizeof(uint32_t), first_sum = (size_t)layout->first_sum;
    if (first_sum >= sum_count || last_block >= sum_count - first_sum) return UNPROVEN;
    range->sums = slice(sums, first_sum * sizeof(uint32_t), sums.size);
    range->key = (uint32_t)layout->key;
    return OK;
}

Status check_range(const Range *range) {
    if (range->checked == NULL) return OK;
    for (size_t block = range->start / CHECKED_BLOCK; block * CHECKED_BLOCK < range->stop; block++) {
        if (is_checked(range, block)) continue;
        uint32_t sum = sum_of_block(range->file, block) ^ range->key;
        if (memcmp(range->sums.bytes + block * sizeof sum, &sum, sizeof sum) != 0) return UNPROVEN;
        set_checked(range, block);
    }
    return OK;
}

static void announce(const uint8_t *bytes, size_t size) {
    size_t into_page = (uintptr_t)bytes % (size_t)sysconf(_SC_PAGESIZE);
    madvise((void *)((uintptr_t)bytes - into_page), into_page + size, MADV_WILLNEED);
}

void announce_range(const Range *range) {
    announce(range->file.bytes + range->start, range->stop - range->start);
    if (range->checked == NULL) return;
    announce(range->sums.bytes + range->start / CHECKED_BLOCK * sizeof(uint32_t), sizeof(uint32_t));
}
