"""Where independent pieces of work run: in this process, or on a Dask cluster."""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched, groupby
from typing import Any

from bayesreg.errors import InputError, warn
from bayesreg.threads import in_order, serial_blas, thread_map, worker_threads

_CONNECT_SECONDS = 10
# A piece is of bounded size, and sending it is the point.
_SEND_ANY_SIZE = {"distributed.admin.large-graph-warning-threshold": "1 TB"}


@dataclass(frozen=True)
class Workers:
    """This process, `threaded` or not, or the workers of a Dask `client`."""

    client: Any = None
    threaded: bool = False

    @property
    def shares(self) -> int:
        """How many pieces keep every worker busy."""
        return 1 if self.client is None else 2 * max(sum(self.client.nthreads().values()), 1)

    def map[S, T](
        self, function: Callable[[S, Any], T], shared: S, pieces: Iterable[Any], join: Any = None
    ) -> Iterator[T]:
        """function(shared, piece) for each piece, in order, with few pieces under way at a time.

        A piece may be a `dask.delayed`, which is computed where it is used. A run of those is
        computed at once, so `join`, which makes one result of a list, keeps its memory bounded.
        """
        for lazy, run in groupby(pieces, is_lazy):
            if lazy:
                yield from self._computed(partial(function, shared), run, join)
            elif self.client is None:
                yield from thread_map(partial(function, shared), run, worthwhile=self.threaded)
            else:
                # Scattered data die with their worker. The result of a task can be made again.
                common, submit = self._held(shared), partial(self.client.submit, pure=False)
                tasks = (submit(function, common, self._held(piece)) for piece in run)
                yield from in_order(tasks, 2 * self.shares)

    def _computed(self, function: Callable, pieces: Iterable[Any], join: Any) -> Iterable[Any]:
        """In one graph, so that what the pieces share, such as a shuffle, is computed once."""
        import dask

        held = dask.delayed(_Parcel(function), pure=False)()
        tasks = [dask.delayed(operator.call, pure=False)(held, piece) for piece in pieces]
        while join and len(tasks) > 1:
            runs = batched(tasks, 8, strict=False)
            tasks = [dask.delayed(join, pure=False)([*some]) for some in runs]
        if self.client is not None:
            with dask.config.set(_SEND_ANY_SIZE):
                return (future.result() for future in self.client.compute(tasks))
        with serial_blas() as count, worker_threads(count) as pool:
            return dask.compute(*tasks, scheduler=pool)

    def _held(self, contents: Any) -> Any:
        """A future of the contents, on some worker."""
        import dask

        with dask.config.set(_SEND_ANY_SIZE):
            return self.client.submit(_Parcel(contents), pure=False)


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
    if scheduler is None:
        yield Workers(threaded=threaded)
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
