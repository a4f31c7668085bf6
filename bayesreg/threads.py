"""Threads for long runs of NumPy's elementwise work, which BLAS's own threads do not speed up."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock
from typing import Any

# Beyond this, threads mostly wait for the interpreter.
MOST_THREADS = 4
# BLAS's limit belongs to the process, so two callers must not set and restore it at once.
_LIMITING = Lock()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def in_threads[T](work: Callable[[int, slice], T], n: int, *, least: int) -> list[T]:
    """`work(k, run)` for equal runs of range(n), each of at least `least`, in a thread each.

    The threads stand in for BLAS's, so a limit that the user has put on those holds here too.
    """
    count = min(n // least, MOST_THREADS)
    if count > 1:
        count = min([count, *(library["num_threads"] for library in _blas().info())])
    if count < 2 or _LIMITING.locked():
        return [work(0, slice(0, n))]
    runs = [slice(k * n // count, (k + 1) * n // count) for k in range(count)]
    with _LIMITING, _blas().limit(limits=1), ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count), runs))
