/* A word is taken from the left, each time by the longest token that fits: "unaffable" is "un", "##aff", "##able".
 * If at some place none fits, or if the word is too long, the whole word is the unknown token.
 */

#include "wordpiece.h"

Status wordpiece_init(WordPiece *wordpiece, const Tables *tables) {
    TRY(trie_init(&wordpiece->trie, &tables->vocabulary));
    uint32_t node = ROOT;
    for (size_t i = 0; i < tables->continuation_prefix.size && node != NO_NODE; i++) {
        node = trie_step(nodes_of(&wordpiece->trie), node, tables->continuation_prefix.bytes[i]);
    }
    wordpiece->continuations = node;
    wordpiece->unknown_id = tables->unknown_id;
    wordpiece->longest_word = tables->longest_word;
    return OK;
}

void wordpiece_free(WordPiece *wordpiece) {
    trie_free(&wordpiece->trie);
}

Status wordpiece_encode(const WordPiece *wordpiece, Text word, Buffer *ids) {
    bool is_too_long = word.size > wordpiece->longest_word && count_characters(word) > wordpiece->longest_word;
    if (is_too_long) return append(ids, &wordpiece->unknown_id, sizeof(uint32_t));

    size_t size_before = ids->size;
    for (size_t at = 0; at < word.size;) {
        uint32_t node = at == 0 ? ROOT : wordpiece->continuations;
        Match match = longest_match(&wordpiece->trie, node, slice(word, at, word.size));
        if (match.size == 0) {
            ids->size = size_before;
            return append(ids, &wordpiece->unknown_id, sizeof(uint32_t));
        }
        TRY(append(ids, &match.value, sizeof(uint32_t)));
        at += match.size;
    }
    return OK;
}
