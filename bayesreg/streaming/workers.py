"""Where independent pieces of work run: in this process, or on a Dask cluster."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from bayesreg.errors import InputError, warn

_CONNECT_SECONDS = 10
# Each thread holds a piece, so more would make the memory depend on the machine.
_MOST_THREADS = 4


@dataclass(frozen=True)
class Workers:
    """So many `threads` of this process, or the workers of a Dask `client`."""

    client: Any = None
    threads: int = 1

    @property
    def shares(self) -> int:
        """How many pieces keep every worker busy."""
        return 1 if self.client is None else 2 * max(sum(self.client.nthreads().values()), 1)

    def map[S, T](
        self, function: Callable[[S, Any], T], shared: S, pieces: Iterable[Any]
    ) -> Iterator[T]:
        """function(shared, piece) for each piece, in order, with few pieces under way at a time.

        A piece may be a `dask.delayed`, which is computed where it is used.
        """
        if self.client is not None:
            # Scattered data die with their worker. The result of a task can be made again.
            common = self._held(shared)
            tasks = (
                self.client.submit(function, common, self._held(it), pure=False) for it in pieces
            )
            yield from _in_order(tasks, 2 * self.shares)
            return

        def run(piece: Any) -> T:
            return function(shared, piece.compute(scheduler="sync") if is_lazy(piece) else piece)

        if self.threads == 1:
            yield from map(run, pieces)
            return
        with ThreadPoolExecutor(self.threads) as pool:
            yield from _in_order((pool.submit(run, piece) for piece in pieces), self.threads + 1)

    def _held(self, contents: Any) -> Any:
        """A future of the contents, on some worker."""
        import dask

        # A piece is of bounded size, and sending it is the point.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            if is_lazy(contents):
                return self.client.compute(contents)
            return self.client.submit(_Parcel(contents), pure=False)


def _in_order(futures: Iterable[Any], most: int) -> Iterator[Any]:
    """Their results, taking a further future only while fewer than `most` are under way."""
    running: deque[Any] = deque()
    for future in futures:
        running.append(future)
        if len(running) >= most:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


@dataclass(frozen=True, eq=False, repr=False)
class _Parcel:
    """A task that gives its contents, which Dask then neither searches nor hashes."""

    contents: Any

    def __call__(self) -> Any:
        return self.contents


def is_lazy(piece: Any) -> bool:
    """Whether it is a Dask collection."""
    return hasattr(type(piece), "__dask_graph__")


def current_client() -> Any:
    """The client on which Dask itself would compute, or None."""
    with suppress(KeyError, ValueError):
        return sys.modules["distributed"].default_client()
    return None


@contextmanager
def workers_at(scheduler: Any, *, threaded: bool = False) -> Iterator[Workers]:
    """`scheduler` is None, a Dask client or cluster, or a scheduler's address.

    `threaded` suits work that BLAS alone would not spread over this machine's cores.
    """
    if scheduler is None and not threaded:
        yield Workers()
        return
    if scheduler is None:
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1, "blas"):
            yield Workers(threads=min(os.cpu_count() or 1, _MOST_THREADS))
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "A scheduler needs Dask. In a clone of bayesreg, run: pip install '.[dask]'"
        ) from None
    if isinstance(scheduler, Client):
        yield Workers(scheduler)
        return
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler!r} ({error}). Give a distributed.Client, "
            'or the address that `dask scheduler` prints, such as "tcp://127.0.0.1:8786".'
        ) from None
    with client:
        if not client.nthreads():
            warn(f"The scheduler at {scheduler} has no workers yet. Start one with `dask worker`.")
        yield Workers(client)
