/* The arguments of `gather`. */

#pragma once

#include "arguments.h"

/* It keeps the GIL: a batch takes microseconds, and no other thread can unmap a shard meanwhile. */
Status gather_from_arguments(PyObject *args, bool has_avx2);
