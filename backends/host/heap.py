"""Has glibc keep the memory that the host frees, for as long as the host will want it again."""

import ctypes
import sys

import numpy as np


def keep_freed_memory() -> None:
    """glibc gives it back at once, so that each step would fault its pages in again, until it has seen one large
    block freed. From then on it keeps up to twice as much. This block is never touched, and so costs nothing."""
    np.empty(16 << 20, np.uint8)


def release_freed_memory() -> None:
    """For when work moves to XLA, whose threads have heaps of their own, and for what its compiler has freed."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
