"""`crosscheck`: one model by the closed form, PyMC's MAP, the exact posterior and NUTS."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from bayesreg.design.columns import show
from bayesreg.design.design import Design
from bayesreg.display import number
from bayesreg.engines import NUTS, Exact, Laplace
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.engines.laplace.estimates import mode_estimate
from bayesreg.errors import Inaccurate, InputError
from bayesreg.families import Family
from bayesreg.model.model import describe_model
from bayesreg.priors import Prior
from bayesreg.results.agreement import Check, Crosscheck
from bayesreg.results.fit import Fit
from bayesreg.workflow.fitting import as_design, checked_seed, fit, fittable
from bayesreg.workflow.monte_carlo import draws_by_name, z_limit, z_scores
from bayesreg.workflow.sensitivity import penalty_choices

if TYPE_CHECKING:
    from bayesreg.engines.diagnostics import Diagnostics
    from bayesreg.engines.sampled import SampledPosterior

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
    design = built_in.design
    described: dict[str, Any] = {"prior": built_in.prior, "family": built_in.family}
    run: dict[str, Any] = {"engine": engine, "progress": progress}
    reference = None
    if Exact().supports(built_in):
        reference = fit(design, **described, seed=seed)
    elif Laplace().supports(built_in):
        with suppress(Inaccurate):
            posterior = Laplace().fit(built_in, seed)
            reference = Fit(design, built_in.prior, built_in.family, Laplace(), seed, posterior)
    if reference is None and model is not None:
        reference = fit(design, **described, **run, seed=seed ^ 1)
    sampled = fit(design, **(described if model is None else {"model": model}), **run, seed=seed)

    own = sampled.summary()
    if tuple(own.index[: len(design.coef_names)]) != design.coef_names:
        raise InputError(
            "The model has no weights to compare. Call those of design.X 'w', and the intercept "
            "'intercept', or use fit, which needs neither."
        )
    summary = own if reference is None else reference.summary()
    columns, agreement = _point_estimates(reference or sampled, summary)
    checks, z, terms = [agreement], None, slice(len(design.coef_names))
    if reference is None:
        columns |= {"nuts_mean": own["mean"].iloc[terms], "nuts_sd": own["sd"].iloc[terms]}
    else:
        z = _distances(reference, summary, sampled)
        name = {Exact: "exact", Laplace: "laplace"}.get(type(reference.engine), "built_in")
        theirs, ours = summary.iloc[terms], own.iloc[terms]
        columns |= {
            f"{name}_mean": theirs["mean"],
            "nuts_mean": ours["mean"],
            "nuts_difference": ours["mean"] - theirs["mean"],
            "mcse": z.pop("mcse").reindex(theirs.index),
            f"{name}_sd": theirs["sd"],
            "nuts_sd": ours["sd"],
        }
        checks.append(_posterior_check(z, reference, own_model=model is not None))
    checks.append(_convergence(sampled, alone=reference is None))
    exact = reference and reference.posterior
    shrinks = isinstance(exact, ExactPosterior) and exact.model.ridge is not None
    return Crosscheck(
        reference=reference,
        sampled=sampled,
        checks=tuple(checks),
        coefficients=pd.DataFrame(columns).rename_axis("term"),
        z=z,
        penalties=penalty_choices(cast(ExactPosterior, exact)) if shrinks else None,
    )


def _point_estimates(built_in: Fit, summary: pd.DataFrame) -> tuple[dict[str, pd.Series], Check]:
    """Both estimates at the mode of the scales. PyMC is given σε and σw, and never the penalty."""
    from bayesreg.engines.nuts.optimum import pymc_mode

    design, exact = built_in.design, built_in.posterior
    model = describe_model(design, built_in.prior, built_in.family)
    scales: Any
    if isinstance(exact, ExactPosterior) and exact.prior.intercept is None:
        closed, (penalty, sigma_eps) = exact.closed_form.coef, exact.scales.mode
        scales, rival = {"sigma_eps": sigma_eps}, "least squares"
        if exact.model.ridge is not None:
            scales["sigma_w"] = sigma_w = sigma_eps / math.sqrt(penalty)
            rival = (
                f"ridge at the penalty (σε/σw)² = ({number(sigma_eps)}/{number(sigma_w)})² = "
                f"{number(penalty)}"
            )
    else:
        estimate = mode_estimate(model)
        closed, scales, rival = estimate.coef, estimate.values, "the penalised likelihood estimate"
    found = pd.Series(
        model.mean.coefficients(model.split(pymc_mode(model, scales))[0]), closed.index
    )
    spread = (summary["upper"] - summary["lower"]).to_numpy()[: len(closed)] / 4
    size = np.maximum(closed.abs().to_numpy(), spread)
    gap = float(np.max((found - closed).abs().to_numpy() / np.where(size > 0, size, 1), initial=0))
    sentence = (
        f"PyMC's MAP equals {rival}, to a relative {max(gap, 1e-16):.0e}."
        if gap <= MAP_TOLERANCE
        else f"PyMC's MAP differs from {rival} by a relative {gap:.2g}, over {MAP_TOLERANCE:g}."
    )
    columns = {"closed_form": closed, "pymc_map": found, "map_difference": found - closed}
    return columns, Check("the MAP", gap, MAP_TOLERANCE, sentence)


def _distances(reference: Fit, summary: pd.DataFrame, sampled: Fit) -> pd.DataFrame:
    draws = draws_by_name(sampled)
    # Not a fixed scale, nor the weight of a constant column, whose interval has no width.
    varies = summary["upper"] - summary["lower"] > 1e-12 * summary["median"].abs()
    # The penalty is λ², whose quantiles would only repeat those of λ.
    # Without an exact posterior, df depends on where each engine takes the curvature.
    skipped = {"penalty"} if reference.posterior.exact else {"penalty", "df"}
    compared = summary[varies & summary.index.isin(draws.keys() - skipped)]
    theirs = None
    if not isinstance(reference.posterior, ExactPosterior):
        named = draws_by_name(reference)
        theirs = np.stack([named[name] for name in compared.index])
    skewed = set(compared.index) - {*reference.design.coef_names, "sigma_eps"}
    return z_scores(compared, np.stack([draws[name] for name in compared.index]), skewed, theirs)


def _posterior_check(z: pd.DataFrame, reference: Fit, *, own_model: bool) -> Check:
    distances = z.abs().stack().dropna()
    limit, worst = z_limit(len(distances)), float(distances.max())
    name, statistic = distances.idxmax()
    subject = "NUTS on your model" if own_model else "NUTS"
    rivals = {Exact: "the exact posterior", Laplace: "the Laplace engine's posterior"}
    rival = rivals.get(type(reference.engine), "NUTS")
    if own_model:
        rival += f" under {reference.prior!r}, {reference.family!r}"
    if worst <= limit:
        sentence = (
            f"{subject} matches {rival}: of {len(distances):,} means and quantiles, the furthest "
            f"is {worst:.1f} Monte Carlo errors off, and chance allows {limit:.1f}."
        )
    else:
        statistic = f"{statistic} end" if statistic in ("lower", "upper") else statistic
        sentence = (
            (
                f"{subject} differs from {rival}: the {statistic} of {show(name)} is {worst:.1f} "
                f"Monte Carlo errors off, and chance allows {limit:.1f}."
            )
            + " If it is meant to be another model, describe that with prior= and family=."
            * own_model
        )
    return Check("the posterior", worst, limit, sentence)


def _convergence(sampled: Fit, *, alone: bool) -> Check:
    """`alone`, the diagnostics are all the evidence there is, so each of them has to pass."""
    found = cast("Diagnostics", cast("SampledPosterior", sampled.posterior).diagnostics)
    mixed = found.max_rhat <= MOST_RHAT and found.min_ess >= LEAST_ESS
    passed = not found.problems if alone else mixed
    state = "has converged" if not found.problems else "mixes well enough to be compared"
    sentence = (
        f"NUTS {state if passed else 'has not converged'}: R-hat is at most {found.max_rhat:.3f}, "
        f"with {found.min_ess:,.0f} effective draws or more out of {found.draws:,}, and "
        f"{found.divergences or 'none'} diverged."
    )
    return Check("convergence", float(not passed), 0.0, sentence)
