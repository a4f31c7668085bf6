"""The container of a saved fit: netCDF-4 groups, a format version and a checksum.

xarray's own reader and writer import Dask where it is installed, which takes longer than a fit.
"""

import hashlib
import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from bayesreg.errors import InputError
from bayesreg.files import replacing

# Variables by name, each with the names of its dimensions.
type Group = Mapping[str, tuple[tuple[str, ...], np.ndarray]]

FORMAT_VERSION = 2
_VERSION_ATTRIBUTE = "bayesreg_format_version"
_HDF5 = b"\x89HDF\r\n\x1a\n"
# The checksum follows the HDF5 data, where readers ignore it, so it can cover every byte.
_SEAL = b"\nbayesreg sha256 "
_SEAL_BYTES = len(_SEAL) + 64
# What h5py raises on a broken file, and what a state of the wrong shape leads to.
FAULTS = (
    OSError,
    RuntimeError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    pa.ArrowException,
)


def write_groups(
    path: str | os.PathLike[str], groups: Mapping[str, Group], check: Callable[[Path], object]
) -> None:
    """Write a file whole, or not at all. `check` reads it before it replaces another."""
    import h5netcdf

    # Built in memory, since HDF5 does not recover from a full disk or an interrupt.
    content = io.BytesIO()
    with h5netcdf.File(content, "w") as file:
        file.attrs[_VERSION_ATTRIBUTE] = FORMAT_VERSION
        file.attrs["bayesreg_version"] = version("bayesreg")
        for name, variables in groups.items():
            _write_group(file.create_group(name), variables)
    with replacing(path) as draft:
        with draft.open("wb") as file:
            file.write(content.getbuffer())
            file.write(seal(content.getbuffer()))
        content.close()
        try:
            check(draft)
        except InputError as error:
            raise InputError(
                f"This fit could not be loaded again ({error.__cause__ or error}), so {path} was "
                "left as it was. Convert unusual columns to numbers or text, and fit again."
            ) from error


def seal(content: bytes | memoryview) -> bytes:
    """What follows the content in the file."""
    return _SEAL + hashlib.sha256(content).hexdigest().encode()


def _write_group(group: Any, variables: Group) -> None:
    group.dimensions = {
        dim: size
        for dims, values in variables.values()
        for dim, size in zip(dims, values.shape, strict=True)
    }
    for given, (dims, values) in variables.items():
        name = _storable(given)
        if values.dtype.kind == "b":
            # netCDF has no booleans; this is how xarray marks them.
            group.create_variable(name, dims, data=values.astype(np.int8)).attrs["dtype"] = "bool"
        elif values.dtype.kind in "iuf":
            group.create_variable(name, dims, data=values)
        else:
            labels = np.array([_storable(str(label)) for label in values], dtype=object)
            group.create_variable(name, dims, h5py.string_dtype(), data=labels)


def _storable(label: str) -> str:
    """HDF5's strings are UTF-8 and end at a NUL."""
    return label.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[h5py.File]:
    """An intact file of this format. Whatever goes wrong in reading it is reported as damage."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A fit is loaded from a path, not from a {type(path).__name__}.")
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(len(_HDF5))
            if content == _HDF5:
                file.seek(0)
                content = file.read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Name a saved fit.") from error
    sealed = content[-_SEAL_BYTES:].startswith(_SEAL)
    foreign = InputError(f"{path} is not a saved fit. Name a file that Fit.save wrote.")
    if not content.startswith(_HDF5):
        raise foreign
    intact = content[-_SEAL_BYTES:] == seal(memoryview(content)[:-_SEAL_BYTES])
    if sealed and not intact:
        raise _damaged(path, "its checksum does not match")
    try:
        with h5py.File(io.BytesIO(content), "r") as file:
            if _VERSION_ATTRIBUTE not in file.attrs:
                raise foreign
            if (found := format_of(file)) not in range(1, FORMAT_VERSION + 1):
                raise InputError(
                    f"{path} has format version {found}, which is newer than the version "
                    f"{FORMAT_VERSION} that this bayesreg reads. Upgrade bayesreg."
                )
            if not intact:
                raise _damaged(path, "another program has changed it, and its checksum is gone")
            yield file
    except InputError:
        raise
    except FAULTS as error:
        cause = f"{type(error).__name__}: {error}" if intact else "its end is missing"
        raise _damaged(path, cause) from error


def format_of(file: h5py.File) -> int:
    return np.asarray(file.attrs[_VERSION_ATTRIBUTE]).item()


def _damaged(path: str | os.PathLike[str], cause: str) -> InputError:
    return InputError(f"{path} is damaged: {cause}. Restore a copy, or fit and save again.")


def read_numbers(file: h5py.File, group: str, name: str) -> np.ndarray:
    """A variable of plain numbers that lies in the file itself.

    HDF5 can also point into other files, and expand a few bytes into any number.
    """
    node = file
    for step in (group, name):
        if "/" in step or not isinstance(node.get(step, getlink=True), h5py.HardLink):
            raise ValueError(f"{group}/{name} is not in the file")
        node = node[step]
    plain = node.dtype.kind in "iuf" and not node.external and not node.is_virtual
    if not plain or (node.size and (node.chunks or node.id.get_storage_size() != node.nbytes)):
        raise ValueError(f"{group}/{name} is not a plain array of numbers")
    return np.asarray(node[()], dtype=bool if "dtype" in node.attrs else None)
