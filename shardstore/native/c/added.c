/* Finding added tokens in a text. */

#include "added.h"

#include "utf8.h"

static void allow_start(AddedTokens *added, Text spelling) {
    bool *row = added->may_start + 256 * spelling.bytes[0];
    if (spelling.size == 1) {
        memset(row, true, 256);
    } else {
        row[spelling.bytes[1]] = true;
    }
}

Status added_init(AddedTokens *added, const AddedTable *table) {
    size_t count = table->spellings.count;
    if (table->ids.count != count || table->flags.count != count) return BAD_ARGUMENT;
    TRY(trie_init(&added->trie, &table->spellings));
    added->tokens = calloc(count + 1, sizeof(AddedToken));
    if (added->tokens == NULL) return NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        Text spelling;
        TRY(text_at(&table->spellings, i, &spelling));
        if (spelling.size == 0 || table->ids.items[i] == NO_ID) return BAD_ARGUMENT;
        added->tokens[i] = (AddedToken){table->ids.items[i], table->flags.items[i]};
        allow_start(added, spelling);
        bool is_same_start = i == 0 || added->only_first_byte == spelling.bytes[0];
        added->only_first_byte = is_same_start ? spelling.bytes[0] : -1;
    }
    added->count = count;
    return OK;
}

void added_free(AddedTokens *added) {
    trie_free(&added->trie);
    free(added->tokens);
}

/* The first place from `at` on where a token might start, or the text's end. */
static size_t next_candidate(const AddedTokens *added, Text text, size_t at) {
    if (added->only_first_byte >= 0) {
        const uint8_t *found = memchr(text.bytes + at, added->only_first_byte, text.size - at);
        return found == NULL ? text.size : (size_t)(found - text.bytes);
    }
    while (at + 1 < text.size && !added->may_start[256 * text.bytes[at] + text.bytes[at + 1]]) at++;
    return at;
}

static size_t whitespace_start(Text text, size_t earliest, size_t at) {
    while (at > earliest) {
        size_t previous = at - 1;
        while (previous > earliest && is_continuation(text.bytes[previous])) previous--;
        if (!is_whitespace(character_at(text, previous).code)) break;
        at = previous;
    }
    return at;
}

/* The reference goes on searching inside the whitespace that a token takes. What it does then is not worth copying. */
static Status take_whitespace_after(const AddedTokens *added, Text text, size_t *stop) {
    while (*stop < text.size) {
        Character character = character_at(text, *stop);
        if (!is_whitespace(character.code)) break;
        if (longest_match(&added->trie, ROOT, slice(text, *stop, text.size)).size > 0) return UNPROVEN;
        *stop += character.size;
    }
    return OK;
}

Status find_added(const AddedTokens *added, Text text, size_t from, Found *found) {
    *found = (Found){text.size, text.size, NO_ID};
    if (added->count == 0) return OK;
    size_t at = from;
    while ((at = next_candidate(added, text, at)) < text.size) {
        Match match = longest_match(&added->trie, ROOT, slice(text, at, text.size));
        if (match.size == 0) {
            at++;
            continue;
        }
        AddedToken token = added->tokens[match.value];
        if (token.flags & STAYS_TEXT) {
            at += match.size;
            continue;
        }
        if (token.flags & NEEDS_REFERENCE) return UNPROVEN;
        *found = (Found){at, at + match.size, token.id};
        if (token.flags & STRIPS_LEFT) found->start = whitespace_start(text, from, at);
        if (token.flags & STRIPS_RIGHT) TRY(take_whitespace_after(added, text, &found->stop));
        break;
    }
    return OK;
}
