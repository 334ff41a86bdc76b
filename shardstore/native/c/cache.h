/* A cache from short texts to bytes: from a piece of text to its ids, for example.
 *
 * A text's hash picks one bucket, which is one cache line with two entries, the latest used first. A new entry pushes
 * out the older of the two, so a look-up never takes more than two comparisons. Most texts and values fit inside
 * their entry. The others are kept in the overflow area, which is emptied when it is full.
 */

#pragma once

#include "common.h"

#define INLINE_SIZE 15     /* the longest text, and the longest value, that an entry holds by itself */
#define LONGEST_CACHED 256 /* a longer text is unlikely to come again */
#define IN_OVERFLOW 0xFF

/* For a short text: its bytes, then zeros, with its size in the last byte. For a long one: its hash and its size. */
typedef struct {
    uint64_t low;
    uint64_t high;
} Key;

typedef struct {
    Key key;
    uint8_t value[INLINE_SIZE];
    uint8_t value_size; /* or IN_OVERFLOW, and then `value` says where it is */
} Entry;

typedef struct {
    Entry entries[2];
} Bucket;

typedef struct {
    Bucket *buckets;
    unsigned bits; /* There are 2^bits buckets. */
    uint8_t *overflow;
    size_t overflow_used;
    size_t stored; /* texts so far */
} Cache;

Status cache_init(Cache *cache, unsigned bits);
void cache_free(Cache *cache);

/* Gives the cache 2^bits buckets, once it has been given more texts than it holds. Fresh memory is slow to get, so a
 * cache starts small. */
void cache_grow_if_crowded(Cache *cache, unsigned bits);

Key key_of_long_text(Text text);

/* The text must not be empty, and must be padded: this reads 16 bytes, and masks those past its end. */
static inline Key key_of(Text text) {
    static const uint8_t ONES_THEN_ZEROS[32] = {255, 255, 255, 255, 255, 255, 255, 255,
                                                255, 255, 255, 255, 255, 255, 255, 255};
    if (__builtin_expect(text.size > INLINE_SIZE, false)) return key_of_long_text(text);
    const uint8_t *mask = ONES_THEN_ZEROS + 16 - text.size;
    uint64_t low = load_8_bytes(text.bytes) & load_8_bytes(mask);
    uint64_t high = load_8_bytes(text.bytes + 8) & load_8_bytes(mask + 8);
    return (Key){low, high | (uint64_t)text.size << 56};
}

static inline bool same_key(Key a, Key b) {
    return ((a.low ^ b.low) | (a.high ^ b.high)) == 0;
}

/* Its high bits are the good ones. */
static inline uint64_t hash_of_key(Key key) {
    return key.low * 0x9E3779B97F4A7C15u + key.high * 0xD6E8FEB86659FD93u;
}

static inline Bucket *bucket_of(const Cache *cache, Key key) {
    return cache->buckets + (hash_of_key(key) >> (64 - cache->bits));
}

/* Whether the text is in the cache. The value is good until the next call. */
bool cache_find(Cache *cache, Key key, Text text, Text *value);

/* Most values are short, and one move of 16 bytes is faster than an exact one. Both sides must have room for it. */
static inline void copy_cached(uint8_t *target, Text value) {
    memcpy(target, value.bytes, 16);
    if (value.size > 16) memcpy(target, value.bytes, value.size);
}

/* The buffer must have room. */
static inline void append_cached(Buffer *buffer, Text value) {
    copy_cached(buffer->bytes + buffer->size, value);
    buffer->size += value.size;
}

/* Remembers the value, unless it or the text is too long. */
void cache_store(Cache *cache, Key key, Text text, Text value);
