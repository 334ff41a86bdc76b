/* Runs the target on pseudo-random inputs, for a compiler that has no libFuzzer. The argument says on how many. */

#include "fuzz.h"

#define LONGEST_INPUT 2048

/* Marsaglia's xorshift, so that every machine gets the same inputs. */
static uint64_t next_random(uint64_t *state) {
    *state ^= *state << 13;
    *state ^= *state >> 7;
    *state ^= *state << 17;
    return *state;
}

int main(int argument_count, char **arguments) {
    long count = argument_count > 1 ? atol(arguments[1]) : 1000;
    uint64_t state = 0x9E3779B97F4A7C15u;
    uint8_t input[LONGEST_INPUT];
    for (long run = 0; run < count; run++) {
        size_t size = next_random(&state) % LONGEST_INPUT;
        for (size_t at = 0; at < size; at++) input[at] = (uint8_t)(next_random(&state) >> 32);
        LLVMFuzzerTestOneInput(input, size);
    }
    printf("%ld inputs passed.\n", count);
    return 0;
}
