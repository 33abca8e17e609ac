"""How many threads the transforms of the current task may use."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from dask.system import CPU_COUNT

Item = TypeVar("Item")
Result = TypeVar("Result")

_threads = ContextVar("threads", default=CPU_COUNT)


def thread_count() -> int:
    """All the cores that this process may use, unless inside `use_threads`."""
    return _threads.get()


@contextmanager
def use_threads(count: int) -> Iterator[None]:
    """Limit the transforms called from this thread to `count` threads."""
    token = _threads.set(count)
    try:
        yield
    finally:
        _threads.reset(token)


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` over the task's threads, for functions that release the GIL."""
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(function, items))
