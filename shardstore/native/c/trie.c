/* Building a trie: sort the keys, then give each node's children a place where all of them fit. */

#include "trie.h"

#define FIRST_CHILD 256 /* Nodes below this stay unused, so that `children` is never negative. */

typedef struct {
    Text text;
    uint32_t index;
} SortedKey;

typedef struct {
    Trie *trie;
    const SortedKey *keys;
    size_t first_free; /* Every node before this one is taken. */
    size_t last_taken;
} Builder;

static int compare_keys(const void *first, const void *second) {
    const SortedKey *a = first;
    const SortedKey *b = second;
    int order = memcmp(a->text.bytes, b->text.bytes, smaller(a->text.size, b->text.size));
    if (order != 0) return order;
    if (a->text.size != b->text.size) return a->text.size < b->text.size ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

static Node *node_at(Builder *builder, size_t index) {
    return (Node *)builder->trie->nodes.bytes + index;
}

/* Keeps unused nodes after the last one taken, so that no step, and no search for a place, leaves the array. */
static Status extend(Builder *builder) {
    static const Node UNUSED = {NO_NODE, 0, NO_ID};
    Buffer *nodes = &builder->trie->nodes;
    if (builder->last_taken > INT32_MAX) return BAD_ARGUMENT;
    while (nodes->size < (builder->last_taken + 2 * 256) * sizeof(Node)) TRY(append(nodes, &UNUSED, sizeof UNUSED));
    return OK;
}

static bool all_fit(Builder *builder, size_t children, const uint8_t *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (node_at(builder, children + bytes[i])->parent != NO_NODE) return false;
    }
    return true;
}

/* An only child fills the first gap. Several are placed near the end, as searching all gaps would be quadratic. */
static size_t find_place(Builder *builder, const uint8_t *bytes, size_t count) {
    while (node_at(builder, builder->first_free)->parent != NO_NODE) builder->first_free++;
    size_t first = builder->first_free;
    if (count > 1 && builder->last_taken > first + 256) first = builder->last_taken - 256;
    size_t children = first - bytes[0];
    while (!all_fit(builder, children, bytes, count)) children++;
    return children;
}

/* Takes a node for each byte that follows the first `depth` in the keys from `start` to `stop`. */
static Status place_children(Builder *builder, uint32_t node, size_t start, size_t stop, size_t depth) {
    uint8_t bytes[256];
    size_t count = 0;
    for (size_t i = start; i < stop; i++) {
        uint8_t byte = builder->keys[i].text.bytes[depth];
        if (count == 0 || byte > bytes[count - 1]) bytes[count++] = byte;
    }
    size_t children = find_place(builder, bytes, count);
    node_at(builder, node)->children = (uint32_t)children;
    for (size_t i = 0; i < count; i++) node_at(builder, children + bytes[i])->parent = node;
    if (children + bytes[count - 1] > builder->last_taken) builder->last_taken = children + bytes[count - 1];
    return extend(builder);
}

/* Adds the keys from `start` to `stop`, which share their first `depth` bytes: those that lead to `node`. */
static Status add_keys(Builder *builder, uint32_t node, size_t start, size_t stop, size_t depth) {
    const SortedKey *keys = builder->keys;
    for (; start < stop && keys[start].text.size == depth; start++) node_at(builder, node)->value = keys[start].index;
    if (start == stop) return OK;
    TRY(place_children(builder, node, start, stop, depth));
    while (start < stop) {
        uint8_t byte = keys[start].text.bytes[depth];
        size_t end = start + 1;
        while (end < stop && keys[end].text.bytes[depth] == byte) end++;
        TRY(add_keys(builder, node_at(builder, node)->children + byte, start, end, depth + 1));
        start = end;
    }
    return OK;
}

static Status sort_and_add(Trie *trie, const Texts *keys, SortedKey *sorted) {
    size_t count = 0;
    for (size_t i = 0; i < keys->count; i++) {
        Text text;
        TRY(text_at(keys, i, &text));
        if (text.size > LONGEST_TOKEN) return BAD_ARGUMENT;
        if (text.size > 0) sorted[count++] = (SortedKey){text, (uint32_t)i};
    }
    qsort(sorted, count, sizeof *sorted, compare_keys);
    Builder builder = {trie, sorted, .first_free = FIRST_CHILD, .last_taken = FIRST_CHILD};
    TRY(extend(&builder));
    return add_keys(&builder, ROOT, 0, count, 0);
}

Status trie_init(Trie *trie, const Texts *keys) {
    if (keys->count >= (size_t)1 << ID_BITS) return BAD_ARGUMENT;
    SortedKey *sorted = calloc(keys->count + 1, sizeof *sorted);
    if (sorted == NULL) return NO_MEMORY;
    Status status = sort_and_add(trie, keys, sorted);
    free(sorted);
    return status;
}

void trie_free(Trie *trie) {
    release(&trie->nodes);
}
