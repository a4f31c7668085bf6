"""From a design, a prior and a family to a PyMC model."""

from tempfile import TemporaryFile

from bayesreg.errors import InputError

try:
    import pytensor

    pytensor.config.base_compiledir.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=pytensor.config.base_compiledir).close()
except OSError as error:
    raise InputError(
        f"PyMC needs a folder for compiled code, and cannot write one ({error}). Name one by "
        "setting PYTENSOR_FLAGS=base_compiledir=FOLDER in the environment."
    ) from error

from bayesreg.builders.data import set_rows
from bayesreg.builders.models import build_model, linear_predictor

__all__ = ["build_model", "linear_predictor", "set_rows"]
