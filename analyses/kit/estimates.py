"""Numbers with their Monte Carlo errors. Simulations run along the dimension "replicate"."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


@dataclass(frozen=True)
class Estimate:
    """`dof` is the degrees of freedom of `error`, which is 0 for a number known exactly."""

    value: xr.DataArray
    error: xr.DataArray
    dof: float = np.inf

    def sel(self, **labels: Any) -> Estimate:
        return Estimate(self.value.sel(labels), self.error.sel(labels), self.dof)

    def frame(self) -> pd.DataFrame:
        both = xr.Dataset({"value": self.value, "mc_error": self.error}).reset_coords(drop=True)
        if not both.dims:
            return pd.DataFrame([{name: each.item() for name, each in both.items()}])
        return both.to_dataframe().reset_index()

    def __format__(self, spec: str) -> str:
        """For a spec such as "+.1f" or ".0%". Digits are added until the error shows."""
        value, error = self.value.item(), self.error.item()
        sign, _, rest = spec.partition(".")
        if error > 0:
            shown = error * (100 if rest[-1] == "%" else 1)
            spec = f"{sign}.{max(int(rest[:-1]), -math.floor(math.log10(shown)))}{rest[-1]}"
        text = f"{value:{spec}} ± {error:{spec.lstrip('+')}}" if error else f"{value:{spec}}"
        return text.replace("-", "−")


def estimate(values: Any) -> Estimate:
    """The mean over replicates. Values that have none are exact."""
    if isinstance(values, Estimate):
        return values
    values = xr.DataArray(values).astype(float)
    if "replicate" not in values.dims:
        return Estimate(values, xr.zeros_like(values))
    count = values.sizes["replicate"]
    error = values.std("replicate", ddof=1, skipna=False) / np.sqrt(count)
    return Estimate(values.mean("replicate", skipna=False), error, count - 1)


def spread(values: xr.DataArray) -> Estimate:
    """The SD over replicates. Its error comes from that of the variance, for any distribution."""
    count = values.sizes["replicate"]
    deviations = values - values.mean("replicate", skipna=False)
    variance = estimate(deviations**2 * count / (count - 1))
    sd = np.sqrt(variance.value)
    return Estimate(sd, variance.error / (2 * sd), variance.dof)


def axis(name: str, labels: Any) -> xr.DataArray:
    """A dimension whose values are its labels."""
    return xr.DataArray(list(labels), {name: list(labels)})


def array(values: Any, **dims: Any) -> xr.DataArray:
    """Nested values with the labels of each dimension, in order."""
    return xr.DataArray(np.asarray(values), {name: list(labels) for name, labels in dims.items()})


def over(name: str, labels: Any, compute: Any) -> Any:
    """The arrays or datasets `compute(label)`, stacked along a new dimension."""
    labels = list(np.asarray(labels).tolist() if isinstance(labels, xr.DataArray) else labels)
    return xr.concat(
        [compute(label) for label in labels], pd.Index(labels, name=name), join="exact"
    )
