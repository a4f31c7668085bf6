"""Threads for long runs of work that BLAS's own threads do not speed up."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import lru_cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

# Beyond this, threads mostly wait for the interpreter, and each holds a piece of the data.
MOST_THREADS = 4

# BLAS's limit belongs to the process: the first of overlapping callers sets it, the last lifts it.
_lock, _limit, _callers = Lock(), ExitStack(), list[None]()


@lru_cache(maxsize=1)
def _blas(modules: int) -> Any:
    """`modules` is their number, since an import may load another BLAS."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, for small matrices or while other threads fill the cores."""
    with _lock:
        if not _callers:
            _limit.enter_context(_blas(len(sys.modules)).limit(limits=1))
        _callers.append(None)
    try:
        yield
    finally:
        with _lock:
            _callers.pop()
            if not _callers:
                _limit.close()


def thread_count() -> int:
    """Our threads stand in for BLAS's, so a limit that the user has put on those holds here."""
    return min([MOST_THREADS, *(it["num_threads"] for it in _blas(len(sys.modules)).info())])


def thread_map[S, T](
    function: Callable[[S], T], items: Iterable[S], *, worthwhile: bool = True
) -> Iterator[T]:
    """`map`, in threads if `worthwhile`, with few items under way at a time."""
    if not worthwhile or (count := thread_count()) < 2:
        yield from map(function, items)
        return
    with serial_blas(), ThreadPoolExecutor(count) as pool:
        tasks = (pool.submit(copy_context().run, function, item) for item in items)
        yield from in_order(tasks, count + 1)


def in_order(futures: Iterable[Any], most: int) -> Iterator[Any]:
    """Their results, taking a further future only while fewer than `most` are under way."""
    running: deque[Any] = deque()
    for future in futures:
        running.append(future)
        if len(running) >= most:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
