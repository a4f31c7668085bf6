"""How much memory this process may have, so that work too large for it is refused beforehand."""

from contextlib import suppress
from pathlib import Path

from bayesreg.errors import InputError


def memory_limit() -> int:
    """In bytes: the machine's, or less under a container's limit or `ulimit -v`."""
    import psutil

    limit, process = psutil.virtual_memory().total, psutil.Process()
    with suppress(OSError, ValueError):
        limit = min(limit, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        limit = min(limit, max(cap - process.memory_info().vms, 0))
    return limit


def require_memory(size: float, what: str, remedy: str) -> None:
    if size > 1e8 and size > (limit := memory_limit()):
        raise InputError(
            f"{what} would take about {size / 1e9:.2g} GB of memory, and there are "
            f"{limit / 1e9:.2g}. {remedy}"
        )
