/* First find every piece and ask for it, so that the waits overlap. Then check each, and write its fields. */

#define _GNU_SOURCE

#include "gather.h"

#include <sys/resource.h>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define CACHE_LINE 64
#define LINE_VALUES (CACHE_LINE / sizeof(int64_t))
#define MOST_CACHED (1 << 17) /* values of a field. A larger batch wouldn't stay in a core's own cache. */
#define PREFETCHED 256       /* bytes at the start of each piece */
#define MOST_PREFETCHED 4096 /* of the next piece; the processor sees the pattern from there */
#define PIECES_AHEAD 8       /* whose starts are prefetched */
#define MANY_PIECES 128      /* for which it pays to look whether they come from the disk */

#ifndef RUSAGE_THREAD /* macOS counts only by process. */
#define RUSAGE_THREAD RUSAGE_SELF
#endif

/* The part of a run that lies in one shard. */
typedef struct {
    Range ids;
    Range mask;         /* Its file has no bytes if all are scored. */
    size_t first_token; /* within the shard, which is also its bit in the mask */
    size_t length;
    size_t row, column;
    size_t position; /* within its run */
    size_t segment;
    size_t id_size;
    int64_t pad_id;
    bool skips_first;
} Piece;

INLINE const uint8_t *ids_of(const Piece *piece) {
    return piece->ids.file.bytes + piece->ids.start;
}

/* Completes a piece that starts at `token`, and shortens it to the end of that token's shard. */
static Status locate(const Shards *shards, int64_t token, Piece *piece) {
    size_t shard = shard_of(shards, token);
    if (token < shards->edges[shard] || token >= shards->edges[shard + 1]) return BAD_ARGUMENT;
    size_t first = piece->first_token = (size_t)token - (size_t)shards->edges[shard];
    piece->length = smaller(piece->length, (size_t)(shards->edges[shard + 1] - token));

    size_t start = (size_t)shards->layouts[shard].header + first * shards->id_size;
    size_t size = piece->length * shards->id_size;
    TRY(open_range(shards, IDS, shard, start, start + size, &piece->ids));

    piece->mask.file.bytes = NULL;
    if (shards->layouts[shard].files[MASK].first_bit < 0) return OK;
    return open_range(shards, MASK, shard, first / 8, (first + piece->length + 7) / 8, &piece->mask);
}

Status find_pieces(const Shards *shards, const Runs *runs, const Batch *batch, Buffer *pieces) {
    size_t id_size = shards->id_size;
    if ((id_size != 2 && id_size != 4 && id_size != 8) || shards->shard_count == 0) return BAD_ARGUMENT;
    TRY(reserve(pieces, runs->count * sizeof(Piece)));
    Status result = OK;
    Piece piece = {.id_size = id_size, .pad_id = runs->pad_id};
    for (size_t i = 0; i < runs->count; i++) {
        size_t row = (size_t)runs->rows[i] - (size_t)batch->first_row;
        int64_t token = runs->starts[i], stop = runs->stops[i];
        if (row != piece.row) piece.column = piece.segment = 0;
        piece.row = row;
        if (row >= batch->row_count || token < 0 || stop < token) return BAD_ARGUMENT;
        if ((size_t)(stop - token) > batch->seq_len + 1 - piece.column) return BAD_ARGUMENT;
        piece.segment += token < stop;
        piece.position = 0;
        piece.skips_first = runs->skips_first[i];
        while (token < stop) {
            piece.length = (size_t)(stop - token);
            Status status = locate(shards, token, &piece);
            if (status == UNPROVEN) {
                result = UNPROVEN;
            } else {
                TRY(status);
                TRY(append(pieces, &piece, sizeof piece));
            }
            token += (int64_t)piece.length;
            piece.column += piece.length;
            piece.position += piece.length;
            piece.skips_first = false;
        }
    }
    return result;
}

/* Writing. These are inlined into one function for each instruction set, and the compiler makes vectors of the loops.
 */

INLINE void widen_each(int64_t *restrict out, const uint8_t *restrict ids, size_t count, size_t id_size) {
    if (id_size == 2) {
        for (size_t i = 0; i < count; i++) {
            uint16_t id;
            memcpy(&id, ids + 2 * i, 2);
            out[i] = id;
        }
    } else if (id_size == 4) {
        for (size_t i = 0; i < count; i++) {
            int32_t id;
            memcpy(&id, ids + 4 * i, 4);
            out[i] = id;
        }
    } else {
        memcpy(out, ids, 8 * count);
    }
}

INLINE bool is_large(const Batch *batch) {
    return batch->row_count * batch->seq_len > MOST_CACHED;
}

/* NumPy's arrays start anywhere in a cache line, and a vector that is stored across two lines is slow. */
INLINE size_t values_before_line(const int64_t *out, size_t count) {
    return smaller(count, -(uintptr_t)out % CACHE_LINE / sizeof(int64_t));
}

/* A plain store first reads the cache line that it changes. A streaming store doesn't, and so is quicker for a batch
 * that is too large for the cache anyway. These two write whole lines, and return how many values that was. */
#ifdef __x86_64__
INLINE size_t stream_ids(int64_t *out, const uint8_t *ids, size_t count, size_t id_size) {
    size_t done = 0;
    for (; id_size == 2 && done + LINE_VALUES <= count; done += LINE_VALUES) {
        __m128i narrow = _mm_loadu_si128((const __m128i *)(ids + 2 * done)), zero = _mm_setzero_si128();
        __m128i low = _mm_unpacklo_epi16(narrow, zero), high = _mm_unpackhi_epi16(narrow, zero);
        __m128i *line = (__m128i *)(out + done);
        _mm_stream_si128(line, _mm_unpacklo_epi32(low, zero));
        _mm_stream_si128(line + 1, _mm_unpackhi_epi32(low, zero));
        _mm_stream_si128(line + 2, _mm_unpacklo_epi32(high, zero));
        _mm_stream_si128(line + 3, _mm_unpackhi_epi32(high, zero));
    }
    return done;
}

INLINE size_t stream_counts(int64_t *out, size_t count, int64_t first, int64_t step) {
    size_t done = 0;
    __m128i pair = _mm_set_epi64x(first + step, first);
    for (; done < count / LINE_VALUES * LINE_VALUES; done += 2) {
        _mm_stream_si128((__m128i *)(out + done), pair);
        pair = _mm_add_epi64(pair, _mm_set1_epi64x(2 * step));
    }
    return done;
}
#else
#define stream_ids(...) 0
#define stream_counts(...) 0
#endif

INLINE void widen(int64_t *out, const uint8_t *ids, size_t count, size_t id_size, bool streams) {
    size_t done = values_before_line(out, count);
    widen_each(out, ids, done, id_size);
    if (streams) done += stream_ids(out + done, ids + done * id_size, count - done, id_size);
    widen_each(out + done, ids + done * id_size, count - done, id_size);
}

INLINE void count_each(int64_t *out, size_t count, int64_t first, int64_t step) {
    for (size_t i = 0; i < count; i++, first += step) out[i] = first;
}

/* Writes first, first + step, first + 2 * step, ... */
INLINE void count_up(const Batch *batch, Field field, size_t at, size_t count, int64_t first, int64_t step) {
    if (batch->fields[field] == NULL) return;
    int64_t *out = batch->fields[field] + at;
    size_t done = values_before_line(out, count);
    count_each(out, done, first, step);
    if (is_large(batch)) done += stream_counts(out + done, count - done, first + (int64_t)done * step, step);
    count_each(out + done, count - done, first + (int64_t)done * step, step);
}

/* Writes `count` of the piece's ids, from its `from`-th on, with `ignore_index` for those that take no loss. */
INLINE void write_scored(const Batch *batch, int64_t *out, const Piece *piece, size_t from, size_t count) {
    const uint8_t *mask = piece->mask.file.bytes;
    int64_t ignore = batch->ignore_index;
    widen(out, ids_of(piece) + from * piece->id_size, count, piece->id_size, is_large(batch) && mask == NULL);
    if (piece->skips_first && from == 0 && count > 0) out[0] = ignore;
    if (mask == NULL) return;
    for (size_t i = 0, bit = piece->first_token + from; i < count; i++, bit++) {
        out[i] = mask[bit / 8] >> bit % 8 & 1 ? out[i] : ignore;
    }
}

INLINE void write_piece(const Batch *batch, const Piece *piece) {
    int64_t *const *fields = batch->fields;
    size_t at = piece->row * batch->seq_len + piece->column;
    size_t count = smaller(piece->length, batch->seq_len - piece->column);
    if (fields[INPUT_IDS]) widen(fields[INPUT_IDS] + at, ids_of(piece), count, piece->id_size, is_large(batch));
    if (fields[LABELS]) write_scored(batch, fields[LABELS] + at, piece, 0, count);
    if (fields[TARGETS]) {
        size_t from = piece->column == 0; /* A row's first token is no target. */
        write_scored(batch, fields[TARGETS] + at + from - 1, piece, from, piece->length - from);
    }
    count_up(batch, ATTENTION_MASK, at, count, 1, 0);
    count_up(batch, POSITION_IDS, at, count, (int64_t)piece->position, 1);
    count_up(batch, SEGMENT_IDS, at, count, (int64_t)piece->segment, 0);
}

INLINE void pad_after(const Batch *batch, const Piece *last) {
    size_t size = last->column + last->length;
    if (size > batch->seq_len) return;
    size_t at = last->row * batch->seq_len + size, count = batch->seq_len - size;
    count_up(batch, INPUT_IDS, at, count, last->pad_id, 0);
    count_up(batch, TARGETS, at - 1, count + 1, batch->ignore_index, 0);
    count_up(batch, LABELS, at, count, batch->ignore_index, 0);
    count_up(batch, ATTENTION_MASK, at, count, 0, 0);
    count_up(batch, POSITION_IDS, at, count, 0, 1);
    count_up(batch, SEGMENT_IDS, at, count, 0, 0);
}

INLINE void prefetch_ids(const Piece *piece, size_t start, size_t most) {
    size_t stop = smaller(piece->length * piece->id_size, most);
    for (size_t at = start; at < stop; at += CACHE_LINE) __builtin_prefetch(ids_of(piece) + at);
}

/* While one piece is checked and written, the next ones are on their way from memory. */
INLINE Status write_all(const Batch *batch, const Piece *pieces, size_t count) {
    for (size_t i = 0; i < smaller(PIECES_AHEAD, count); i++) prefetch_ids(&pieces[i], 0, PREFETCHED);
    for (size_t i = 0; i < count; i++) {
        if (i + PIECES_AHEAD < count) prefetch_ids(&pieces[i + PIECES_AHEAD], 0, PREFETCHED);
        if (i + 1 < count) prefetch_ids(&pieces[i + 1], PREFETCHED, MOST_PREFETCHED);
        TRY(check_range(&pieces[i].ids));
        if (pieces[i].mask.file.bytes) TRY(check_range(&pieces[i].mask));
        write_piece(batch, &pieces[i]);
        if (i + 1 == count || pieces[i + 1].row != pieces[i].row) pad_after(batch, &pieces[i]);
    }
    return OK;
}

#if defined(__x86_64__)
__attribute__((target("avx2")))
#endif
static Status write_with_avx2(const Batch *batch, const Piece *pieces, size_t count) {
    return write_all(batch, pieces, count);
}

static void announce_all(const Piece *pieces, size_t count) {
    for (size_t i = 0; i < count; i++) {
        announce_range(&pieces[i].ids);
        if (pieces[i].mask.file.bytes) announce_range(&pieces[i].mask);
    }
}

static long waits_for_disk(void) {
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_majflt : 0;
}

/* Python may be wrong in taking the pieces to be in memory, and they would then come from the disk one by one. So touch
 * the first 4, 16 and 64, and look each time whether that has meant a wait.
 */
static void announce_if_cold(const Piece *pieces, size_t count) {
    long waits = waits_for_disk();
    for (size_t i = 0, stop = 4; stop <= MANY_PIECES / 2; stop *= 4) {
        for (; i < stop; i++) (void)*(const volatile uint8_t *)ids_of(&pieces[i]);
        if (waits_for_disk() != waits) {
            announce_all(pieces + i, count - i);
            return;
        }
    }
}

Status use_pieces(const Buffer *buffer, const Batch *batch, int steps) {
    const Piece *pieces = (const Piece *)buffer->bytes;
    size_t count = buffer->size / sizeof(Piece);
    if (steps & ANNOUNCE) {
        announce_all(pieces, count);
    } else if (count >= MANY_PIECES) {
        announce_if_cold(pieces, count);
    }
    if (!(steps & WRITE)) return OK;
    Status status = steps & WITHOUT_AVX2 ? write_all(batch, pieces, count) : write_with_avx2(batch, pieces, count);
#ifdef __x86_64__
    _mm_sfence(); /* Only now is another thread sure to see the streaming stores. */
#endif
    return status;
}
