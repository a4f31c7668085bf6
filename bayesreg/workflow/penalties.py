"""`ridge`: the closed form for plain columns, and with a penalty for each smooth or group term."""

from typing import Any

from bayesreg.design.design import Design, as_design
from bayesreg.errors import InputError, warn
from bayesreg.families import Gaussian
from bayesreg.linear import closed_form


def ridge(
    design: Design | str,
    table: Any = None,
    *,
    penalty: float | str | None = None,
    sigma_eps: float | None = None,
    **design_options: Any,
) -> Any:
    """Minimise RSS + penalty·‖w‖², where w are the weights of the prepared columns `design.X`.

    penalty: λ² = (σε/σw)². 0 is least squares. "loo" (the default), "gcv" or "reml" takes that
        rule's global optimum. With smooth or group terms each block has its own penalty, by "reml";
        a number is then that of the plain columns.
    sigma_eps: the noise SD, if it is known. Otherwise it is estimated, and AIC counts it.
    """
    if isinstance(table, int | float | str):
        raise InputError(f"Give the penalty by name, as in penalty={table!r}.")
    design = as_design(design, table, **design_options)
    if design.is_plain:
        rule = "loo" if penalty is None else penalty
        return closed_form.ridge(design, penalty=rule, sigma_eps=sigma_eps)
    from bayesreg.engines.laplace.marginal import reml_estimate
    from bayesreg.model.model import describe_model
    from bayesreg.priors import Flat, Prior, Ridge

    prior: Prior = Ridge()
    if isinstance(penalty, str) and penalty.lower() != "reml":
        raise InputError(f'With smooth or group terms the rule is penalty="reml", not {penalty!r}.')
    if not isinstance(penalty, str | None):
        prior = Ridge(penalty=penalty) if penalty else Flat()
    family = Gaussian() if sigma_eps is None else Gaussian(sigma_eps)
    found = reml_estimate(describe_model(design, prior, family))
    for note in found.notes:
        warn(note)
    return found
