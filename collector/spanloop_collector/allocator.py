"""Keeping a process's memory near what it uses. glibc holds on to what is freed, unless it is told otherwise."""

from __future__ import annotations

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h
# With lower thresholds, every request would pay for new pages.
_OPTIONS = {_M_MMAP_THRESHOLD: 2 * 2**20, _M_TRIM_THRESHOLD: 16 * 2**20, _M_ARENA_MAX: 2}


def free_large_values_at_once() -> None:
    """Give each large value memory of its own, and have threads share their heaps, so that no gaps stay behind."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in _OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def give_memory_back() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
