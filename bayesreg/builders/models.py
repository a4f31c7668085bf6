"""`build_model` and `linear_predictor`: the model as a PyMC user would want it."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg.blocks import Hold, Values, noise_scale
from bayesreg.builders.coefficients import (
    Plain,
    Scaled,
    Whitened,
    add_coefficients,
    add_eta,
    or_else,
)
from bayesreg.builders.data import Tensor, constant, dimension, row_data
from bayesreg.builders.evidence import log_evidence, worth_integrating
from bayesreg.builders.scales import add_scales
from bayesreg.design.design import Design, as_design
from bayesreg.engines.laplace.quadratic import Quadratic
from bayesreg.engines.laplace.start import Start, rough_start
from bayesreg.errors import InputError
from bayesreg.families import Family, Gaussian
from bayesreg.model.model import Model, describe_model
from bayesreg.model.predictor import Predictor
from bayesreg.priors import Prior, Ridge

type Form = Literal["whitened", "plain", "collapsed"]


def build_model(
    design: Design | str,
    *given: Any,
    prior: Prior | None = None,
    family: Family | str | None = None,
    form: Form = "whitened",
    **design_options: Any,
) -> pm.Model:
    """The regression as a `pm.Model`, for a `Design` or for a formula and a table.

    `prior` and `family` may follow those by position.
    `w_std` and `intercept_std` multiply the data `X_std`; `w` and `intercept` are in the user's
    units; `mu` is the mean of the observed `y`. All forms have the same posterior:
    "plain" is the textbook model, and "whitened" adds transforms under which NUTS mixes well.
    "collapsed", for Gaussian noise and plain columns, keeps sums of squares in place of rows.
    """
    if form not in ("whitened", "plain", "collapsed"):
        raise InputError(f'form={form!r}: give "whitened", "plain" or "collapsed".')
    table, *others = given if isinstance(design, str) and given else (None, *given)
    named: Any = {k: it for k, it in {"prior": prior, "family": family}.items() if it is not None}
    model = describe_model(as_design(design, table, **design_options), *others, **named)
    if form == "collapsed" and not can_collapse(model):
        raise InputError('form="collapsed" needs Gaussian noise and plain columns. Leave it out.')
    return assemble(model, form, None if form == "plain" else rough_start(model), constant)


def can_collapse(model: Model) -> bool:
    return model.family.quadratic and model.is_plain


def assemble(model: Model, form: Form, start: Start | None, hold: Hold) -> pm.Model:
    """`hold` says how numbers enter the graph."""
    design = model.design
    with pm.Model() as built:
        values = add_scales(model.hyperparameters, {}, hold)
        quadratic = start.quadratic if start and form == "collapsed" else None
        if quadratic and model.mean.plain and worth_integrating(model, quadratic):
            sd = model.mean.plain.sd(values, hold)
            pm.Potential("y", log_evidence(model, quadratic, sd, values["sigma_eps"], hold))
            return built
        variables: dict[str, Tensor] = {}
        for k, predictor in enumerate(model.predictors):
            chosen = _form(
                model, k, start, values, hold, tied=hold is not constant or bool(quadratic)
            )
            variables |= add_coefficients(chosen)
            _add_reported(predictor, variables, values, hold)
        if quadratic:
            pm.Potential("y", _squares(model, quadratic, variables, values["sigma_eps"], hold))
            return built
        eta, obs = add_eta(design, variables), dimension("obs", design.index)
        if design.noise is not None:
            values["sigma_eps"] = values["sigma_eps"] * pt.exp(
                add_eta(design, variables, of_noise=True)
            )
        weights: Any = None
        if design.weights is not None:
            weights = row_data("weights", design, partial(or_else, "weights", 1.0), obs)
        mean = model.family.inverse_link(eta, pt)
        mu = pm.Deterministic("mu", mean * weights if design.response.trials else mean, dims=obs)
        at = model.family.at(mu if mean is eta else eta, values, weights)
        y = hold(design.y)  # as floats, since PyMC would wrap integers to 32 bits
        model.family.observe(pm, at, "y", observed=y, dims=obs)
    return built


def linear_predictor(
    design: Design | str,
    table: Any = None,
    *,
    sigma_eps: Any = None,
    prior: Prior | None = None,
    name: str | None = None,
    **design_options: Any,
) -> Tensor:
    """Add the design's terms and their priors to the model in context, and return their sum.

    sigma_eps: your noise SD, if the predictor is in the units of y. The default priors then are
        those of `fit`. Without it they suit a log or logit scale.
    name: a prefix for the variables. A second predictor in one model is "predictor2" by default.
    """
    if (context := pm.Model.get_context(error_if_none=False)) is None:
        raise InputError("Call linear_predictor inside `with pm.Model():`.")
    design = as_design(design, table, **design_options)
    if design.noise is not None:
        raise InputError("For log σε, call linear_predictor again with a design of its own.")
    if sigma_eps is None:
        prior = (prior or Ridge()).resolved(design, Family())
        predictor, values = Predictor(design, prior, 1.0, design.intercept), {}
    else:
        predictor = describe_model(design, prior, Gaussian(1.0)).mean
        values = {
            "sigma_eps": pt.as_tensor(sigma_eps).mean()
            if np.ndim(sigma_eps)
            else pt.as_tensor(sigma_eps)
        }
    count = 1 + sum(it.name.endswith("X_std") for it in context.data_vars)
    name = name or (
        f"predictor{count}" if context.name_for("X_std") in context.named_vars else None
    )
    center = np.append(predictor.level, np.zeros(predictor.size)) * predictor.intercept
    with pm.Model(name) if name else nullcontext():
        scales = (each for block in predictor.places for each in block.hyperparameters)
        values = add_scales(scales, values, constant)
        information = predictor.matrix(design.rows).squares / predictor.spread**2
        variables = add_coefficients(Scaled(predictor, values, constant, center, information))
        _add_reported(predictor, variables, values, constant)
        return add_eta(design, variables)


def _form(
    model: Model, k: int, start: Start | None, values: Values, hold: Hold, tied: bool
) -> Plain:
    predictor = model.predictors[k]
    if start is None:
        return Plain(predictor, values, hold)
    if (quadratic := start.quadratic) is None:
        return Scaled(predictor, values, hold, model.split(start.theta)[k], start.information[k])
    # With few rows σε is too uncertain for a number to stand in for it.
    tied = tied or quadratic.m < 30 + 2 * len(predictor.shrunk)
    if not tied and predictor.intercept:
        target = quadratic.target.copy()
        target[0] = quadratic.flat[0, 0] * start.theta[0]
        quadratic = replace(quadratic, target=target)
    noise = None if tied else float(noise_scale(start.values))
    return Whitened(predictor, values, hold, model, quadratic, noise)


def _squares(
    model: Model, quadratic: Quadratic, variables: Values, noise: Tensor, hold: Hold
) -> Tensor:
    """The Gaussian log-likelihood, up to a constant, at no cost for each row."""
    predictor, rss = model.mean, hold(quadratic.rss0)
    parts = [variables["intercept_std"][None]] if predictor.intercept else []
    if model.design.p:
        parts.append(variables["w_std"][hold(np.append(predictor.free, predictor.shrunk))])
    if parts:
        below = np.zeros((len(quadratic.z), predictor.n_flat))
        root = np.block([[quadratic.flat, quadratic.cross], [below, quadratic.root]])
        errors = hold(np.append(quadratic.target, quadratic.z)) - hold(root) @ pt.concatenate(parts)
        rss += errors @ errors
    return -rss / (2 * noise**2) - hold(float(len(model.data))) * pt.log(noise)


def _add_reported(predictor: Predictor, variables: Values, values: Values, hold: Hold) -> None:
    """The quantities that summaries show, as deterministic variables."""
    design, scaling = predictor.design, predictor.design.scaling
    for block in predictor.blocks:
        for name, value in block.derived(values, hold).items():
            if name != "penalty":
                pm.Deterministic(name, value)
    for group in predictor.groups:
        for name, value in group.derived(values, hold, pt.stack).items():
            pm.Deterministic(name, value)
    if design.prefix:
        return
    w, intercept = variables.get("w_std", pt.zeros(0)), variables.get("intercept_std", 0.0)
    slopes = w * scaling.factor
    stacked = pt.concatenate([[intercept - (slopes * scaling.center).sum()], slopes])
    if (to_coef := design.to_coef) is not None:
        stacked = (
            pt.as_tensor(to_coef if isinstance(to_coef, np.ndarray) else to_coef.toarray())
            @ stacked
        )
    if design.intercept:
        pm.Deterministic("intercept", stacked[0])
    if design.p:
        pm.Deterministic("w", stacked[1:], dims=dimension("term", design.features))
