/* The cache's less common paths. The commonest, a hit in a bucket's first entry, is in pieces.c. */

#include "cache.h"

#define LONGEST_VALUE 4096

/* Where an entry's text and value are kept, one after the other. A short text stands in its key, and is left out. */
typedef struct {
    uint32_t offset;
    uint32_t value_size;
} Overflow;

static size_t buckets_size(const Cache *cache) {
    return sizeof(Bucket) << cache->bits;
}

static size_t overflow_size(const Cache *cache) {
    return buckets_size(cache) / 2 + LONGEST_CACHED + LONGEST_VALUE;
}

Status cache_init(Cache *cache, unsigned bits) {
    if (bits < 1 || bits > 24) return BAD_ARGUMENT;
    *cache = (Cache){.bits = bits};
    cache->buckets = allocate_table(buckets_size(cache));
    cache->overflow = allocate_table(overflow_size(cache) + PADDING);
    return cache->buckets != NULL && cache->overflow != NULL ? OK : NO_MEMORY;
}

void cache_free(Cache *cache) {
    free_table(cache->buckets, buckets_size(cache));
    free_table(cache->overflow, overflow_size(cache) + PADDING);
}

static inline void push_entry(Cache *cache, const Entry *entry) {
    Entry *entries = bucket_of(cache, entry->key)->entries;
    entries[1] = entries[0];
    entries[0] = *entry;
}

void cache_grow_if_crowded(Cache *cache, unsigned bits) {
    if (cache->bits >= bits || cache->stored < (size_t)2 << cache->bits) return;
    cache->stored = 0; /* If there is no memory now, it tries again later. */
    Cache larger = {0};
    if (cache_init(&larger, bits) != OK) {
        cache_free(&larger);
        return;
    }
    for (size_t i = 0; i < (size_t)1 << cache->bits; i++) {
        const Entry *entries = cache->buckets[i].entries;
        if (entries[1].key.high != 0) push_entry(&larger, &entries[1]);
        if (entries[0].key.high != 0) push_entry(&larger, &entries[0]);
    }
    memcpy(larger.overflow, cache->overflow, cache->overflow_used);
    larger.overflow_used = cache->overflow_used;
    cache_free(cache);
    *cache = larger;
}

static inline uint64_t mix(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)(a ^ 0x9E3779B97F4A7C15u) * (b ^ 0xD6E8FEB86659FD93u);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

Key key_of_long_text(Text text) {
    const uint8_t *last = text.bytes + text.size - 16;
    uint64_t hash = mix(load_8_bytes(last), load_8_bytes(last + 8));
    if (text.size <= LONGEST_CACHED) {
        for (const uint8_t *next = text.bytes; next < last; next += 16) {
            hash = mix(load_8_bytes(next) + hash, load_8_bytes(next + 8));
        }
    }
    return (Key){hash, (uint64_t)IN_OVERFLOW << 56 | text.size};
}

static inline size_t stored_text_size(Text text) {
    return text.size > INLINE_SIZE ? text.size : 0;
}

static inline bool read_entry(const Cache *cache, const Entry *entry, Key key, Text text, Text *value) {
    if (!same_key(entry->key, key)) return false;
    if (entry->value_size != IN_OVERFLOW) {
        *value = (Text){entry->value, entry->value_size};
        return true;
    }
    Overflow place;
    memcpy(&place, entry->value, sizeof place);
    const uint8_t *stored = cache->overflow + place.offset;
    *value = (Text){stored + stored_text_size(text), place.value_size};
    return text.size <= INLINE_SIZE || memcmp(stored, text.bytes, text.size) == 0;
}

bool cache_find(Cache *cache, Key key, Text text, Text *value) {
    Entry *entries = bucket_of(cache, key)->entries;
    if (same_key(entries[1].key, key)) {
        Entry older = entries[1];
        entries[1] = entries[0];
        entries[0] = older;
    }
    return read_entry(cache, &entries[0], key, text, value);
}

static void empty_overflow(Cache *cache) {
    for (size_t i = 0; i < (size_t)1 << cache->bits; i++) {
        for (int j = 0; j < 2; j++) {
            Entry *entry = &cache->buckets[i].entries[j];
            if (entry->value_size == IN_OVERFLOW) *entry = (Entry){0};
        }
    }
    cache->overflow_used = 0;
}

static void store_in_overflow(Cache *cache, Entry *entry, Text text, Text value) {
    size_t text_size = stored_text_size(text);
    if (cache->overflow_used + text_size + value.size > overflow_size(cache)) empty_overflow(cache);
    Overflow place = {(uint32_t)cache->overflow_used, (uint32_t)value.size};
    memcpy(cache->overflow + place.offset, text.bytes, text_size);
    memcpy(cache->overflow + place.offset + text_size, value.bytes, value.size);
    cache->overflow_used += text_size + value.size;
    memcpy(entry->value, &place, sizeof place);
    entry->value_size = IN_OVERFLOW;
}

void cache_store(Cache *cache, Key key, Text text, Text value) {
    if (text.size > LONGEST_CACHED || value.size > LONGEST_VALUE) return;
    Entry entry = {.key = key};
    if (text.size <= INLINE_SIZE && value.size <= INLINE_SIZE) {
        memcpy(entry.value, value.bytes, value.size);
        entry.value_size = (uint8_t)value.size;
    } else {
        store_in_overflow(cache, &entry, text, value);
    }
    push_entry(cache, &entry);
    cache->stored++;
}
