/* The MinHash signatures of documents. read/explore/signatures.py has the method, and the twin. */

#pragma once

#include "common.h"

#define SIGNATURE_SIZE 112
#define RUN_WORDS 5

/* Each of the `documents` is the bytes of its words' hashes (uint64). `factors` has SIGNATURE_SIZE multipliers and then
 * as many addends. Writes SIGNATURE_SIZE minima for each document. They are all ones if it has no run of words. */
Status sign_documents(const Texts *documents, Numbers factors, bool has_avx2, uint32_t *signatures);
