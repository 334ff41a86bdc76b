/* A trie over bytes, for finding the tokens that start at some place in a text.
 *
 * All nodes stand in one array (a "double array"). A node's child for byte b is the node at `children + b`, provided
 * that this one names it as its parent. So a step takes one addition and one comparison.
 */

#pragma once

#include "common.h"

#define NO_NODE 0
#define ROOT 1

typedef struct {
    uint32_t parent;
    uint32_t children;
    uint32_t value; /* the index of the key that ends here, or NO_ID */
} Node;

typedef struct {
    Buffer nodes;
} Trie;

/* Empty keys are left out. Of two equal keys, the later counts. */
Status trie_init(Trie *trie, const Texts *keys);
void trie_free(Trie *trie);

static inline const Node *nodes_of(const Trie *trie) {
    return (const Node *)trie->nodes.bytes;
}

/* `node` must not be NO_NODE. */
static inline uint32_t trie_step(const Node *nodes, uint32_t node, uint8_t byte) {
    uint32_t child = nodes[node].children + byte;
    return nodes[child].parent == node ? child : NO_NODE;
}

typedef struct {
    uint32_t value;
    size_t size; /* 0 if no key matches */
} Match;

/* The longest key, below `node`, that `text` starts with. */
static inline Match longest_match(const Trie *trie, uint32_t node, Text text) {
    const Node *nodes = nodes_of(trie);
    Match match = {NO_ID, 0};
    for (size_t at = 0; at < text.size && node != NO_NODE; at++) {
        node = trie_step(nodes, node, text.bytes[at]);
        if (nodes[node].value != NO_ID) match = (Match){nodes[node].value, at + 1};
    }
    return match;
}
