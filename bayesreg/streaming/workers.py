"""Where independent pieces of work run: in this process, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from bayesreg.errors import InputError

_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Workers:
    """This process, or the workers of a Dask `client`."""

    client: Any = None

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
        if self.client is None:
            for piece in pieces:
                yield function(shared, piece.compute() if _is_delayed(piece) else piece)
            return
        # Scattered data die with their worker. The result of a task can be made again.
        common = self.client.submit(_Parcel(shared), pure=False)
        running: deque[Any] = deque()
        most = 2 * self.shares
        for piece in pieces:
            if _is_delayed(piece):
                made = self.client.compute(piece)
            else:
                made = self.client.submit(_Parcel(piece), pure=False)
            running.append(self.client.submit(function, common, made, pure=False))
            del made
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


def _is_delayed(piece: Any) -> bool:
    return hasattr(type(piece), "__dask_graph__")


@contextmanager
def workers_at(scheduler: Any) -> Iterator[Workers]:
    """`scheduler` is None, a Dask client or cluster, or a scheduler's address."""
    if scheduler is None:
        yield Workers()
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
        yield Workers(client)
