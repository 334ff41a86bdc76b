"""A read-only `np.memmap` that holds no file descriptor, so that `ulimit -n` doesn't limit the number of shards.

Python's `mmap` keeps a descriptor open for as long as it maps a file, until `trackfd=False` in 3.13. The kernel needs
none. So Python reserves the addresses, and still frees them, while the C library maps the file over them.
"""

import ctypes
import mmap
import os

import numpy as np

_MAP_FIXED = 0x10
_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_mmap.restype = ctypes.c_void_p


def map_file(path: str) -> np.memmap:
    """Map a file's bytes. The array's `base` is its `mmap.mmap`."""
    with open(path, "rb", buffering=0) as file:
        # A trial comes first, because a refused MAP_FIXED may leave a hole where the reservation was.
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as trial:
            size = len(trial)
        reserved = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
        array = np.ndarray.__new__(np.memmap, size, np.uint8, reserved)
        address = array.ctypes.data
        if _mmap(address, size, mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, file.fileno(), 0) != address:
            raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return array
