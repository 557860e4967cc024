"""Compiled inner loops.

Numba compiles each kernel when it is first called and caches it on disk, so only the first run after an install
pays for that.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])

# Reordering sums lets loops use vector instructions. NaN keeps its meaning, and results still repeat exactly on
# one kind of processor.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(function: F) -> F:
    try:
        return cast(F, njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # there is no folder to cache in, as for a service account with no home
        return cast(F, njit(**_OPTIONS)(function))
