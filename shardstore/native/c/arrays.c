/* Joining ranges, counting bytes, and summing a table over ids. */

#include "arrays.h"

Status join_ranges(const Texts *ranges, Text before, Text after, uint8_t *out, size_t out_size) {
    size_t size = 0;
    for (size_t i = 0; i < ranges->count; i++) {
        Text parts[] = {before, {0}, after};
        TRY(text_at(ranges, i, &parts[1]));
        for (int j = 0; j < 3; j++) {
            if (parts[j].size == 0) continue;
            if (parts[j].size > out_size - size) return BAD_ARGUMENT;
            memcpy(out + size, parts[j].bytes, parts[j].size);
            size += parts[j].size;
        }
    }
    return size == out_size ? OK : BAD_ARGUMENT;
}

size_t count_byte(Text text, uint8_t byte) {
    size_t count = 0;
    const uint8_t *end = text.bytes + text.size;
    for (const uint8_t *at = text.bytes; (at = memchr(at, byte, (size_t)(end - at))) != NULL; at++) count++;
    return count;
}

/* It is called with a constant `id_size`, so the compiler makes one tight loop for each. */
static inline Status sum_ids_of_size(Numbers table, Text ids, size_t id_size, uint64_t *sum) {
    uint64_t total = 0;
    for (size_t i = 0; i < ids.size / id_size; i++) {
        uint32_t id = 0;
        memcpy(&id, ids.bytes + i * id_size, id_size);
        if (id >= table.count) return BAD_ARGUMENT;
        total += table.items[id];
    }
    *sum = total;
    return OK;
}

Status sum_by_id(Numbers table, Text ids, size_t id_size, uint64_t *sum) {
    if (id_size == 2) return sum_ids_of_size(table, ids, 2, sum);
    return id_size == 4 ? sum_ids_of_size(table, ids, 4, sum) : BAD_ARGUMENT;
}
