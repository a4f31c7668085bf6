"""Threads for long runs of work that BLAS's own threads do not speed up."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from functools import lru_cache
from threading import Lock, current_thread
from typing import Any

from threadpoolctl import ThreadpoolController

# Beyond this, threads mostly wait for the interpreter, and each holds a piece of the data.
MOST_THREADS = 4

# With more columns the time goes into products, which BLAS spreads over the cores itself.
NARROW = 500
_WORKER = "bayesreg-worker"

# BLAS's limit belongs to the process: the first of overlapping callers sets it, the last lifts it.
# `_callers` holds, once for each, the number of threads that BLAS had before.
_lock, _limit, _callers = Lock(), ExitStack(), list[int]()


@lru_cache(maxsize=1)
def _blas(modules: int) -> Any:
    """`modules` is their number, since an import may load another BLAS."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[int]:
    """Hold BLAS to one thread, for small matrices or while other threads fill the cores.

    It gives the number that ours may use instead, so that a user's limit on BLAS holds for them.
    """
    with _lock:
        if _callers:
            allowed = _callers[0]
        else:
            blas = _blas(len(sys.modules))
            allowed = min([MOST_THREADS, *(it["num_threads"] for it in blas.info())])
            _limit.enter_context(blas.limit(limits=1))
        _callers.append(allowed)
    try:
        yield 1 if current_thread().name.startswith(_WORKER) else allowed
    finally:
        with _lock:
            _callers.pop()
            if not _callers:
                _limit.close()


def serial_if_narrow(columns: int) -> AbstractContextManager[Any]:
    """For the steps between passes over the rows.

    BLAS's threads spin for tens of milliseconds after any product, on the cores that ours need.
    """
    return serial_blas() if columns < NARROW else nullcontext()


def thread_map[S, T](
    function: Callable[[S], T], items: Iterable[S], *, worthwhile: bool = True
) -> Iterator[T]:
    """`map`, in threads if `worthwhile`, with few items under way at a time."""
    with serial_blas() if worthwhile else nullcontext(1) as count:
        if count < 2:
            yield from map(function, items)
            return
        with worker_threads(count) as pool:
            tasks = (pool.submit(copy_context().run, function, item) for item in items)
            yield from in_order(tasks, count + 1)


def worker_threads(count: int) -> ThreadPoolExecutor:
    """A pool whose threads start no others."""
    return ThreadPoolExecutor(count, _WORKER)


def in_order(futures: Iterable[Any], most: int) -> Iterator[Any]:
    """Their results, taking a further future only while fewer than `most` are under way."""
    running: deque[Any] = deque()
    for future in futures:
        running.append(future)
        if len(running) >= most:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
