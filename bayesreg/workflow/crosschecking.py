"""`crosscheck`: one model by the closed form, PyMC's MAP, the exact posterior and NUTS."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.columns import show
from bayesreg.design.design import Design, as_design
from bayesreg.display import number
from bayesreg.engines import NUTS, Exact, Laplace
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.engines.laplace.estimates import mode_estimate
from bayesreg.errors import Inaccurate, InputError
from bayesreg.families import Family
from bayesreg.model.model import Model
from bayesreg.priors import Prior
from bayesreg.results.agreement import REFERENCES, Check, Crosscheck
from bayesreg.results.fit import Fit
from bayesreg.workflow.fitting import checked_seed, fit, fit_by, fittable
from bayesreg.workflow.monte_carlo import draws_by_name, z_limit, z_scores
from bayesreg.workflow.sensitivity import penalty_choices

# Two optimisers agree if they differ by at most this share of a coefficient, or of its spread.
MAP_TOLERANCE = 1e-6
# Chains that mix worse than this have too uncertain a Monte Carlo error to show a difference.
MOST_RHAT, LEAST_ESS = 1.05, 100


def crosscheck(
    design: Design | str,
    table: Any = None,
    *,
    prior: Prior | None = None,
    family: Family | str | None = None,
    engine: NUTS | None = None,
    model: Any = None,
    seed: int | None = None,
    progress: bool = False,
    **design_options: Any,
) -> Crosscheck:
    """Answer one model by independent routes, for a `Design` or a formula on a table.

    The closed form is held against the MAP of the PyMC model, and NUTS against the exact
    posterior, within Monte Carlo error. Where there is no exact posterior, NUTS has to converge.

    engine: the settings of NUTS.
    model: your own `build(design) -> pm.Model`, or its file. NUTS then samples that, and it is
        held against the model that `prior` and `family` describe.
    The other arguments are those of `fit`.
    """
    design, seed = as_design(design, table, **design_options), checked_seed(seed)
    if not isinstance(engine := NUTS() if engine is None else engine, NUTS):
        raise InputError(f"engine={engine!r}: a crosscheck samples. Give NUTS(), or leave it out.")
    built_in = fittable(design, prior, family)
    run = partial(fit, built_in.design, progress=progress)
    described: dict[str, Any] = {"prior": built_in.prior, "family": built_in.family}
    reference = None
    if Exact().supports(built_in):
        reference = run(**described, seed=seed)
    elif Laplace().supports(built_in):
        with suppress(Inaccurate):
            reference = fit_by(Laplace(), built_in, seed)
    if reference is None and model is not None:
        reference = run(**described, engine=engine, seed=seed ^ 1)
    sampled = run(**(described if model is None else {"model": model}), engine=engine, seed=seed)

    own, terms = sampled.summary(), built_in.design.coef_names
    if tuple(own.index[: len(terms)]) != terms:
        raise InputError(
            "The model has no weights to compare. Call those of design.X 'w', and the intercept "
            "'intercept', or use fit, which needs neither."
        )
    summary = own if reference is None else reference.summary()
    theirs, ours = summary[: len(terms)], own[: len(terms)]
    convergence = _convergence(sampled, reference)
    table, equal_modes = _point_estimates(built_in, (reference or sampled).posterior, theirs)
    if reference is None:
        table = table.assign(nuts_mean=ours["mean"], nuts_sd=ours["sd"])
        return Crosscheck(None, sampled, (equal_modes, convergence), table)
    name, _, rival = REFERENCES[type(reference.engine)]
    z = _distances(reference, summary, sampled)
    table[f"{name}_mean"], table["nuts_mean"] = theirs["mean"], ours["mean"]
    table["nuts_difference"], table["mcse"] = ours["mean"] - theirs["mean"], z.pop("mcse")
    table[f"{name}_sd"], table["nuts_sd"] = theirs["sd"], ours["sd"]
    matches = _posterior_check(z, rival, None if model is None else built_in)
    exact, penalties = reference.posterior, None
    if isinstance(exact, ExactPosterior) and exact.model.ridge is not None:
        penalties = penalty_choices(exact)
    return Crosscheck(reference, sampled, (equal_modes, matches, convergence), table, z, penalties)


def _point_estimates(
    model: Model, exact: object, summary: pd.DataFrame
) -> tuple[pd.DataFrame, Check]:
    """Both estimates at the mode of the scales. PyMC is given σε and σw, and never the penalty."""
    from bayesreg.engines.nuts.optimum import pymc_mode

    scales: Any
    if isinstance(exact, ExactPosterior) and exact.prior.intercept is None:
        closed, (penalty, sigma_eps) = exact.closed_form.coef, exact.scales.mode
        scales, rival = {"sigma_eps": sigma_eps}, "least squares"
        if exact.model.ridge is not None:
            scales["sigma_w"] = sigma_w = sigma_eps / math.sqrt(penalty)
            ratio = f"{number(sigma_eps)}/{number(sigma_w)}"
            rival = f"ridge at the penalty (σε/σw)² = ({ratio})² = {number(penalty)}"
    else:
        estimate = mode_estimate(model)
        closed, scales, rival = estimate.coef, estimate.values, "the penalised likelihood estimate"
    found = model.mean.coefficients(model.split(pymc_mode(model, scales))[0])
    table = pd.DataFrame({"closed_form": closed, "pymc_map": found})
    table["map_difference"] = difference = found - closed.to_numpy()
    size = np.maximum(closed.abs().to_numpy(), (summary["upper"] - summary["lower"]).to_numpy() / 4)
    error = float(np.max(np.abs(difference) / np.where(size > 0, size, 1), initial=0))
    sentence = (
        f"PyMC's MAP equals {rival}, to a relative {max(error, 1e-16):.0e}."
        if error <= MAP_TOLERANCE
        else f"PyMC's MAP differs from {rival} by a relative {error:.2g}, over {MAP_TOLERANCE:g}."
    )
    return table.rename_axis("term"), Check("the MAP", error, MAP_TOLERANCE, sentence)


def _distances(reference: Fit, summary: pd.DataFrame, sampled: Fit) -> pd.DataFrame:
    draws, theirs = draws_by_name(sampled), None
    # Not a fixed scale, nor the weight of a constant column, whose interval has no width.
    varies = summary["upper"] - summary["lower"] > 1e-12 * summary["median"].abs()
    # The penalty is λ², whose quantiles would only repeat those of λ.
    # Without an exact posterior, df depends on where each engine takes the curvature.
    skipped = {"penalty"} if reference.posterior.exact else {"penalty", "df"}
    compared = summary[varies & summary.index.isin(draws.keys() - skipped)]
    if not isinstance(reference.posterior, ExactPosterior):
        named = draws_by_name(reference)
        theirs = np.stack([named[name] for name in compared.index])
    skewed = set(compared.index) - {*reference.design.coef_names, "sigma_eps"}
    ours, most = np.stack([draws[name] for name in compared.index]), np.full(len(compared), np.inf)
    # Laplace's draws share few values of the scales. Over many seeds, the tail of a group's SD
    # varies as if a quarter of the effective ones were independent.
    if (accuracy := getattr(reference.posterior, "accuracy", None)) and accuracy.points > 1:
        most = accuracy.effective_points / np.where(compared.index.isin(skewed), 4, 1)
    return z_scores(compared, ours, skewed, theirs, most)


def _posterior_check(z: pd.DataFrame, rival: str, twin: Model | None) -> Check:
    """`twin` is the built-in model that a user's own is meant to equal."""
    distances = z.abs().stack().dropna()
    limit, worst = z_limit(len(distances)), float(distances.max())
    subject, advice = "NUTS", ""
    if twin is not None:
        subject, rival = "NUTS on your model", f"{rival} under {twin.prior!r}, {twin.family!r}"
        advice = " If it is meant to be another model, describe that with prior= and family=."
    off = f"is {worst:.1f} Monte Carlo errors off, and chance allows {limit:.1f}."
    count, (name, statistic) = len(distances), distances.idxmax()
    sentence = f"{subject} matches {rival}: of {count:,} means and quantiles, the furthest {off}"
    if not worst <= limit:
        statistic = f"{statistic} end" if statistic in ("lower", "upper") else statistic
        sentence = f"{subject} differs from {rival}: the {statistic} of {show(name)} {off}{advice}"
    return Check("the posterior", worst, limit, sentence)


def _convergence(sampled: Any, reference: Fit | None) -> Check:
    """With no reference, the diagnostics are all the evidence, so each of them has to pass."""
    found = sampled.posterior.diagnostics
    mixed = found.max_rhat <= MOST_RHAT and found.min_ess >= LEAST_ESS
    passed = not found.problems if reference is None else mixed
    state = "mixes well enough to be compared" if found.problems else "has converged"
    sentence = (
        f"NUTS {state if passed else 'has not converged'}: R-hat is at most {found.max_rhat:.3f}, "
        f"with {found.min_ess:,.0f} effective draws or more out of {found.draws:,}, and "
        f"{found.divergences or 'none'} diverged."
    )
    return Check("convergence", float(not passed), 0.0, sentence)
