/* Call the gather on random shards, runs and batches, for the sanitizers to watch: fuzz_gather COUNT
 *
 * Each call starts out valid, and in half of them one number is then replaced by a hostile one. Every array has its
 * own allocation of the exact size, so that a step outside it is seen. test_gather.py checks the values.
 */

#include <stdio.h>

#include "gather.h"
#include "sums.h"

#define MOST_SHARDS 4
#define MOST_RUNS 12

static Text files[3][MOST_SHARDS]; /* by FileKind */
static void *allocations[64];
static size_t allocation_count;

/* A number from 0 to below `limit`. */
static size_t below(size_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

static void *allocate(size_t size) {
    return allocations[allocation_count++] = calloc(size, 1);
}

static size_t block_count(size_t size) {
    return (size + CHECKED_BLOCK - 1) / CHECKED_BLOCK;
}

static Text file_of(void *context, FileKind kind, size_t shard) {
    (void)context;
    return files[kind][shard];
}

/* Makes a shard's files. `bit_counts` says how many blocks of each kind the shards before it have. */
static ShardLayout draw_shard(size_t shard, size_t tokens, size_t id_size, size_t bit_counts[2]) {
    ShardLayout layout = {.header = (int64_t)below(9)};
    size_t sizes[2] = {(size_t)layout.header + tokens * id_size, below(2) ? (tokens + 7) / 8 : 0};
    size_t sums_size = (block_count(sizes[IDS]) + block_count(sizes[MASK])) * sizeof(uint32_t);
    uint32_t *sums = allocate(sums_size);
    size_t sum_count = 0;
    for (int kind = IDS; kind <= MASK; kind++) {
        files[kind][shard] = (Text){allocate(sizes[kind]), sizes[kind]};
        layout.files[kind] = (FileLayout){sizes[kind] ? (int64_t)bit_counts[kind] : -1, (int64_t)sum_count, 0};
        for (size_t block = 0; block < block_count(sizes[kind]); block++) {
            sums[sum_count++] = sum_of_block(files[kind][shard], block);
            bit_counts[kind]++;
        }
    }
    files[SUMS][shard] = (Text){(uint8_t *)sums, sums_size};
    return layout;
}

static Shards draw_shards(void) {
    size_t count = 1 + below(MOST_SHARDS), id_size = (size_t)2 << below(3), bit_counts[2] = {0, 0};
    int64_t *edges = allocate((count + 1) * sizeof(int64_t));
    ShardLayout *layouts = allocate(count * sizeof(ShardLayout));
    for (size_t shard = 0; shard < count; shard++) {
        size_t tokens = below(below(4) ? 40 : 5000) + (shard == 0);
        edges[shard + 1] = edges[shard] + (int64_t)tokens;
        layouts[shard] = draw_shard(shard, tokens, id_size, bit_counts);
    }
    Shards shards = {.edges = edges, .layouts = layouts, .shard_count = count, .id_size = id_size, .file = file_of};
    for (int kind = IDS; kind <= MASK; kind++) {
        shards.checked_sizes[kind] = below(4) ? (bit_counts[kind] + 7) / 8 : 0;
        shards.checked[kind] = allocate(shards.checked_sizes[kind]);
    }
    return shards;
}

static Runs draw_runs(size_t token_count, size_t seq_len) {
    size_t count = 1 + below(MOST_RUNS), room = seq_len + 1;
    int64_t *rows = allocate(count * sizeof(int64_t));
    int64_t *starts = allocate(count * sizeof(int64_t));
    int64_t *stops = allocate(count * sizeof(int64_t));
    uint8_t *skips_first = allocate(count);
    int64_t row = 0;
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && below(2)) {
            row++;
            room = seq_len + 1;
        }
        size_t length = smaller(below(3) ? below(room + 1) : room, token_count);
        room -= length;
        rows[i] = row;
        starts[i] = (int64_t)below(token_count - length + 1);
        stops[i] = starts[i] + (int64_t)length;
        skips_first[i] = (uint8_t)below(2);
    }
    return (Runs){rows, starts, stops, skips_first, count, .pad_id = INT64_MAX};
}

static Batch draw_batch(size_t row_count, size_t seq_len) {
    Batch batch = {.row_count = row_count, .seq_len = seq_len, .ignore_index = INT64_MIN};
    for (int field = 0; field < FIELD_COUNT; field++) {
        if (below(4)) batch.fields[field] = allocate(row_count * seq_len * sizeof(int64_t));
    }
    return batch;
}

/* Changes one of the numbers: a little, or to an extreme. */
static void spoil_one(const void *numbers, size_t count) {
    static const int64_t EXTREMES[] = {INT64_MIN, -1, 0, INT32_MAX, INT64_C(1) << 61, INT64_C(1) << 62, INT64_MAX};
    int64_t *number = (int64_t *)numbers + below(count);
    *number = below(2) ? *number + (int64_t)below(19) - 9 : EXTREMES[below(sizeof EXTREMES / sizeof(int64_t))];
}

static void shorten_a_file(size_t shard_count) {
    Text *file = &files[below(3)][below(shard_count)];
    file->size = below(file->size + 1);
    file->bytes = below(4) ? allocate(file->size) : NULL;
    if (file->bytes == NULL) file->size = 0;
}

static void spoil(Shards *shards, Runs *runs, Batch *batch) {
    switch (below(7)) {
    case 0: spoil_one(shards->edges, shards->shard_count + 1); break;
    case 1: spoil_one(shards->layouts, shards->shard_count * sizeof(ShardLayout) / sizeof(int64_t)); break;
    case 2: spoil_one(runs->rows, runs->count); break;
    case 3: spoil_one(runs->starts, runs->count); break;
    case 4: spoil_one(runs->stops, runs->count); break;
    case 5: spoil_one(&batch->first_row, 1); break;
    default: shorten_a_file(shards->shard_count);
    }
}

static bool has_avx2(void) {
#if defined(__x86_64__)
    return __builtin_cpu_supports("avx2");
#else
    return false;
#endif
}

int main(int argc, char **argv) {
    long count = argc > 1 ? atol(argv[1]) : 0;
    for (long call = 0; call < count; call++) {
        size_t seq_len = 1 + below(70);
        Shards shards = draw_shards();
        Runs runs = draw_runs((size_t)shards.edges[shards.shard_count], seq_len);
        Batch batch = draw_batch((size_t)runs.rows[runs.count - 1] + 1, seq_len);
        bool is_valid = below(2);
        if (!is_valid) spoil(&shards, &runs, &batch);

        int steps = WRITE | (below(8) ? 0 : ANNOUNCE) | (has_avx2() && below(2) ? 0 : WITHOUT_AVX2);
        Buffer pieces = {0};
        Status status = find_pieces(&shards, &runs, &batch, &pieces);
        if (status == OK) status = use_pieces(&pieces, &batch, steps);
        release(&pieces);
        if (status != OK && is_valid) {
            fprintf(stderr, "Call %ld was valid, but was refused.\n", call);
            return 1;
        }
        while (allocation_count > 0) free(allocations[--allocation_count]);
    }
    printf("%ld calls passed.\n", count);
    return 0;
}
