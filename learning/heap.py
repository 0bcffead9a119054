"""Keeping freed memory for the next step, where glibc would hand it back and then fault it in again."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -2, -3, -8
USUAL_PAD = 2**17


@contextmanager
def reusing_memory() -> Iterator[None]:
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    # The most that glibc grows these two to by itself, so they can stay.
    libc.mallopt(M_MMAP_THRESHOLD, 2**25)
    libc.mallopt(M_TRIM_THRESHOLD, 2**26)
    # With a pad as large as a thread's heap, an empty heap is kept. It takes no memory until it is used.
    libc.mallopt(M_TOP_PAD, 2**26)
    # Only the main heap can be trimmed whole. Each thread's would stay at the most that it ever held.
    libc.mallopt(M_ARENA_MAX, 1)
    try:
        yield
    finally:
        libc.mallopt(M_TOP_PAD, USUAL_PAD)
        libc.malloc_trim(0)


def give_back() -> None:
    """Now and then, or the gaps between what lasts would add up over a long run."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
