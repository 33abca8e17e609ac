"""How many threads the transforms of the current task may use."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from dask.system import CPU_COUNT

from delensbench.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_threads: ContextVar[tuple[int, int] | None] = ContextVar("threads", default=None)


@cache
def _usable_cores() -> int:
    """ducc0 sizes its pool once, by the first of these variables that is set. To it, 0 means no limit."""
    for name in ("DUCC0_NUM_THREADS", "OMP_NUM_THREADS"):
        if (limit := os.environ.get(name)) is not None:
            if not limit.strip().isdecimal():
                raise InputError(f"{name} is {limit!r}, which ducc0 cannot use; unset it, or set it to one number")
            return min(CPU_COUNT, int(limit) or CPU_COUNT)
    return CPU_COUNT


def _current() -> tuple[int, int]:
    return _threads.get() or (_usable_cores(), 1)


def thread_count() -> int:
    """All the cores that this process may use, up to `OMP_NUM_THREADS`, unless inside `use_threads`."""
    return _current()[0]


def pooled_thread_count() -> int:
    """The threads of all the tasks in this process, for work that they must do one at a time."""
    return math.prod(_current())


@contextmanager
def use_threads(count: int, tasks: int = 1) -> Iterator[None]:
    """Limit the transforms called from this thread to `count` threads. `tasks` run side by side like this."""
    token = _threads.set((count, tasks))
    try:
        yield
    finally:
        _threads.reset(token)


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` over the task's threads, for functions that release the GIL."""
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(function, items))
