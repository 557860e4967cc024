"""Compiled inner loops.

Numba compiles each kernel when it is first called and caches it on disk, so only the first run after an install
pays for that. Arrays and plain tuples are the cheap arguments: a named tuple adds a microsecond to a call, and one
record of an array three. Assigning an array to a slice adds seconds to the compilation, and a loop does not.
Returning an array costs more than filling one, and `log1p(x)` several times as much as `log(1 + x)`.
"""

from __future__ import annotations

import linecache
import logging
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.core import event
from numba.extending import register_jitable
from numba.typed import List

log = logging.getLogger(__name__)

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    # Reordering sums lets loops use vector instructions. NaN keeps its meaning, and results still repeat exactly
    # on one kind of processor.
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_compiled: set[int] = set()


class _Announcer(event.Listener):
    """Explains the wait, when the first kernel is not found in the cache."""

    has_spoken = False

    def on_start(self, began: event.Event) -> None:
        if not self.has_spoken and id(began.data["dispatcher"].py_func) in _compiled:
            self.has_spoken = True
            log.info("Compiling the models. After an install or an upgrade, this takes about a minute.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())  # type: ignore[no-untyped-call]


def kernel(function: F) -> F:
    """A compiled function that Python calls."""
    _version(function)
    try:
        return cast(F, njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # there is no folder to cache in, as for a service account with no home
        return cast(F, njit(**_OPTIONS)(function))


def routine(function: F) -> F:
    """A function that is compiled into the kernels that call it. Called from Python, it is plain Python.

    It can't make arrays. In return it counts no references to those that it is given, which would take half its time.
    """
    _version(function)
    return register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function)


def allocating_routine(function: F) -> F:
    """A `routine` that may make arrays."""
    _version(function)
    return register_jitable(_nrt=True, **_OPTIONS)(function)


def listed(items: Iterable[T]) -> Sequence[T]:
    """Like tuples of arrays as one argument, which costs a kernel's call no more than a single array does."""
    first, *others = items
    found = _list_of(first)
    for item in others:
        _append(found, item)
    return found


def _version(function: Callable[..., Any]) -> None:
    # Numba bakes constants and routines in, but notices a change only in the kernel's own file. So each name has a
    # checksum of its file and of what that imports by name. A kernel must not reach a routine through its module.
    source = "".join(linecache.getlines(function.__code__.co_filename)).encode()
    function.__qualname__ += f"_{zlib.crc32(source + b''.join(_baked_in(function.__globals__))):08x}"
    _compiled.add(id(function))


def _baked_in(namespace: dict[str, Any]) -> Iterator[bytes]:
    for value in namespace.values():
        if isinstance(value, int | float | np.ndarray):
            yield np.asarray(value).tobytes()
        elif isinstance(value, np.dtype):
            yield str(value).encode()
        elif id(value) in _compiled:
            yield value.__qualname__.encode()


# A typed list's own methods are compiled anew in every process, and these are cached.
@kernel
def _list_of(first: T) -> list[T]:
    items: list[T] = List()
    items.append(first)
    return items


@kernel
def _append(items: list[T], item: T) -> None:
    items.append(item)
