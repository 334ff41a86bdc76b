/* A word starts as one token for each byte or character. Then the neighbours with the lowest rank are merged, the
 * leftmost first, until no merge applies:
 *
 *   l o w e r    ranks: (l o) 5, (o w) 9, (e r) 2, (lo w) 7
 *   l o w er  ->  lo w er  ->  low er
 *
 * Where no merge can reach across a place, the parts on either side are merged apart. This matters most for Chinese and
 * Japanese: a word there is a whole clause, which will never come again, but its parts will. So parts have a cache too.
 */

#include "bpe.h"

Status bpe_init(Bpe *bpe, const Tables *tables) {
    TRY(vocabulary_init(&bpe->vocabulary, &tables->vocabulary));
    TRY(merges_init(&bpe->merges, &bpe->vocabulary, tables));
    bpe->starts_from_characters = tables->algorithm == CHARACTER_BPE;
    bpe->prefers_whole_words = tables->prefers_whole_words;
    for (size_t i = 0; i < 256; i++) {
        uint8_t byte = (uint8_t)i;
        uint32_t id = find_token(&bpe->vocabulary, (Text){&byte, 1});
        bpe->fallback_ids[i] = i < tables->fallback_ids.count ? tables->fallback_ids.items[i] : NO_ID;
        bpe->byte_ids[i] = id != NO_ID ? id : bpe->fallback_ids[i];
        if (bpe->byte_ids[i] == NO_ID) bpe->drops_unknown_bytes = tables->drops_unknown_bytes;
        if (bpe->byte_ids[i] == NO_ID && !tables->drops_unknown_bytes) bpe->lacks_bytes = true;
        if (bpe->fallback_ids[i] == NO_ID && bpe->starts_from_characters && i >= 0x80) bpe->lacks_bytes = true;
    }
    return OK;
}

void bpe_free(Bpe *bpe) {
    vocabulary_free(&bpe->vocabulary);
    merges_free(&bpe->merges);
}

/* Writes a token for each byte or character, and counts them. */
static Status write_first_tokens(const Bpe *bpe, Text part, uint32_t *ids, size_t *count) {
    size_t written = 0;
    for (size_t at = 0; at < part.size;) {
        if (!bpe->starts_from_characters || part.bytes[at] < 0x80) {
            uint8_t byte = part.bytes[at++];
            ids[written] = bpe->byte_ids[byte];
            if (ids[written++] == NO_ID) return UNPROVEN;
            continue;
        }
        size_t stop = at + character_at(part, at).size;
        ids[written] = find_token(&bpe->vocabulary, slice(part, at, stop));
        if (ids[written] != NO_ID) {
            written++;
            at = stop;
        }
        for (; at < stop; at++) {
            ids[written] = bpe->fallback_ids[part.bytes[at]];
            if (ids[written++] == NO_ID) return UNPROVEN;
        }
    }
    *count = written;
    return OK;
}

/* Takes the part's ids from the cache if they are there, or else writes its first tokens. */
static Status start_part(const Bpe *bpe, Part *part, Workspace *work) {
    Text cached;
    if (part->belongs_in_cache && cache_find(&work->part_ids, part->key, part->text, &cached)) {
        copy_cached((uint8_t *)(part->tokens + 1), cached);
        part->count = cached.size / sizeof(uint32_t);
        part->belongs_in_cache = false; /* It is there already. */
        part->is_done = true;
        return OK;
    }
    TRY(write_first_tokens(bpe, part->text, part->tokens + 1, &part->count));
    part->is_done = part->count == 1;
    return OK;
}

Status bpe_finish(const Bpe *bpe, Workspace *work) {
    size_t queued = work->queued;
    work->queued = 0;
    Part *to_merge[MOST_QUEUED_PARTS];
    size_t count = 0;
    for (size_t i = 0; i < queued; i++) {
        Part *part = &work->queue[i];
        if (!part->is_done) TRY(start_part(bpe, part, work));
        if (!part->is_done) to_merge[count++] = part;
    }
    merge_short(&bpe->merges, to_merge, count);

    TRY(reserve(&work->ids, queued * LONGEST_SHORT_PART * sizeof(uint32_t)));
    for (size_t i = 0; i < queued; i++) {
        Part *part = &work->queue[i];
        Text ids = {(const uint8_t *)(part->tokens + 1), part->count * sizeof(uint32_t)};
        if (part->belongs_in_cache) cache_store(&work->part_ids, part->key, part->text, ids);
        append_cached(&work->ids, ids);
        *part->total += part->count;
    }
    return OK;
}

static Status queue_part(const Bpe *bpe, Text text, Workspace *work, size_t *total, Part **queued) {
    if (work->queued == MOST_QUEUED_PARTS) TRY(bpe_finish(bpe, work));
    Part *part = *queued = &work->queue[work->queued++];
    part->text = text;
    part->total = total;
    part->belongs_in_cache = part->is_done = false;
    return OK;
}

static Status encode_long_part(const Bpe *bpe, Text text, Workspace *work, size_t *total) {
    TRY(bpe_finish(bpe, work));
    TRY(reserve(&work->ids, text.size * sizeof(uint32_t)));
    size_t count;
    TRY(write_first_tokens(bpe, text, end_of_ids(&work->ids), &count));
    TRY(merge_long(&bpe->merges, end_of_ids(&work->ids), &count, &work->scratch));
    work->ids.size += count * sizeof(uint32_t);
    *total += count;
    return OK;
}

static size_t part_end(const Bpe *bpe, Text word, size_t start) {
    size_t at = start + 1;
    while (at < word.size && (is_continuation(word.bytes[at]) || may_merge_across(&bpe->merges, word, at))) at++;
    return at;
}

static Status queue_parts(const Bpe *bpe, Text word, Workspace *work, size_t *total) {
    for (size_t start = 0; start < word.size;) {
        Text text = slice(word, start, part_end(bpe, word, start));
        start += text.size;
        if (text.size > LONGEST_SHORT_PART) {
            TRY(encode_long_part(bpe, text, work, total));
            continue;
        }
        Part *part;
        TRY(queue_part(bpe, text, work, total, &part));
        /* A whole word is in the cache of pieces already, and parts of ASCII words are too many to keep. */
        part->belongs_in_cache = text.size < word.size && text.bytes[text.size - 1] >= 0x80;
        if (part->belongs_in_cache) {
            part->key = key_of(text);
            __builtin_prefetch(bucket_of(&work->part_ids, part->key));
        }
    }
    return OK;
}

static bool has_unknown_byte(const Bpe *bpe, Text word) {
    bool any = false;
    for (size_t at = 0; at < word.size; at++) any |= bpe->byte_ids[word.bytes[at]] == NO_ID;
    return any;
}

/* Without an unknown token, the reference leaves out a byte that has no token, and its neighbours may merge. */
static Status encode_known_bytes(const Bpe *bpe, Text word, Workspace *work, size_t *total) {
    Buffer *known = &work->word;
    TRY(empty_and_reserve(known, word.size));
    for (size_t at = 0; at < word.size; at++) {
        if (bpe->byte_ids[word.bytes[at]] != NO_ID) known->bytes[known->size++] = word.bytes[at];
    }
    TRY(queue_parts(bpe, text_of(known), work, total));
    return bpe_finish(bpe, work); /* before the next such word takes the buffer */
}

Status bpe_queue_word(const Bpe *bpe, Text word, Workspace *work, size_t *total) {
    uint32_t id = bpe->prefers_whole_words ? find_token(&bpe->vocabulary, word) : NO_ID;
    if (id != NO_ID) {
        Part *part;
        TRY(queue_part(bpe, word, work, total, &part));
        part->tokens[1] = id;
        part->count = 1;
        part->is_done = true;
        return OK;
    }
    if (bpe->drops_unknown_bytes && has_unknown_byte(bpe, word)) return encode_known_bytes(bpe, word, work, total);
    return queue_parts(bpe, word, work, total);
}
