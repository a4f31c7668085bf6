"""`load`: a `Fit` from its file."""

from dataclasses import replace
from os import PathLike
from typing import Any

from bayesreg.errors import InputError
from bayesreg.results.fit import Fit
from bayesreg.results.storage import read_fit


def load(path: str | PathLike[str], *, model: Any = None) -> Fit:
    """The fit that `Fit.save` wrote. It needs no table, and runs no code from the file.

    model: for a fit of your own model, the `pm.Model`, or its `build` function or file. Only a
        likelihood that is none of the built-in families needs it, and only to predict.
    """
    fit = Fit(*read_fit(path))
    if model is None:
        return fit
    if fit.prior is not None:
        raise InputError("This fit is of a built-in model, so it needs no model=. Leave it out.")
    from bayesreg.engines.nuts.user_models import with_model

    return replace(fit, posterior=with_model(fit.posterior, model))  # type: ignore[arg-type]
