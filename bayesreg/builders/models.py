"""The PyMC model in its plain, whitened and collapsed forms, and its linear predictor alone."""

from contextlib import nullcontext
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import disconnected_type

from bayesreg.blocks import Hold, Values, noise_scale
from bayesreg.builders.coordinates import Separate, Whitened, data_outweigh_prior
from bayesreg.builders.data import READERS, Tensor, add_eta, constant, dimension, row_data
from bayesreg.builders.variables import Coefficients, add_scales
from bayesreg.design.design import Design, as_design
from bayesreg.engines.laplace.quadratic import Quadratic
from bayesreg.engines.laplace.start import Start, rough_start
from bayesreg.errors import InputError
from bayesreg.families import Family, Gaussian
from bayesreg.model.model import Model, describe_model
from bayesreg.model.predictor import Predictor
from bayesreg.priors import Prior, Ridge


def build_model(
    design: Design | str,
    *given: Any,
    prior: Prior | None = None,
    family: Family | str | None = None,
    form: Literal["whitened", "plain", "collapsed"] = "whitened",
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
    if form != "collapsed":
        return row_model(model, None if form == "plain" else rough_start(model), constant)
    if not (model.family.quadratic and model.is_plain):
        raise InputError('form="collapsed" needs Gaussian noise and plain columns. Leave it out.')
    return collapsed_model(model, rough_start(model), constant)


def row_model(model: Model, start: Start | None, hold: Hold, **known: Tensor) -> pm.Model:
    """The whitened form, or with no `start` the plain one. The scales in `known` are fixed."""
    design, family = model.design, model.family
    with pm.Model() as built:
        values = add_scales(model.hyperparameters, known, hold)
        for k, predictor in enumerate(model.predictors):
            form = _form(model, start, k, values, hold) if start else None
            values |= Coefficients(predictor, values, hold, form).add()
        eta, obs, weights = add_eta(design, values), dimension("obs", design.index), None
        if design.noise is not None:
            values["sigma_eps"] *= pt.exp(add_eta(design, values, of_noise=True))
        if design.weights is not None:
            weights = row_data("weights", design, READERS["weights"], obs)
        mean = family.inverse_link(eta, pt)
        mu = pm.Deterministic("mu", mean * weights if design.response.trials else mean, dims=obs)
        at = family.at(mu if mean is eta else eta, values, weights)
        y = hold(design.y)  # as floats, since PyMC would wrap integers to 32 bits
        family.observe(pm, at, "y", observed=y, dims=obs)
    return built


def _form(model: Model, start: Start, k: int, values: Values, hold: Hold) -> Separate | Whitened:
    """What chooses the transforms of predictor k."""
    if (quadratic := start.quadratic) is None:
        return Separate(model.split(start.theta)[k], start.information[k], hold)
    if hold is not constant or quadratic.m < 30 + 2 * len(model.mean.shrunk):
        return Whitened(model, quadratic, pt.as_tensor(noise_scale(values)), hold)
    # With many rows, numbers can stand in for σε and the intercept's mean at little cost to NUTS.
    # The graph that a user sees then has only the statistical model's arrows.
    intercept = start.theta[0] if model.mean.intercept else None
    return Whitened(model, quadratic, hold(noise_scale(start.values)), hold, intercept)


def collapsed_model(model: Model, start: Start, hold: Hold) -> pm.Model:
    """A Gaussian likelihood from sums of squares, up to a constant and at no cost for each row."""
    quadratic = start.quadratic
    assert quadratic is not None
    with pm.Model() as built:
        values = add_scales(model.hyperparameters, {}, hold)
        if worth_integrating(model, quadratic):
            pm.Potential("y", _log_evidence(model, quadratic, values, hold))
        else:
            form = Whitened(model, quadratic, values["sigma_eps"], hold)
            values |= Coefficients(model.mean, values, hold, form).add()
            pm.Potential("y", _log_likelihood(model, quadratic, values, hold))
    return built


def _log_likelihood(model: Model, quadratic: Quadratic, values: Values, hold: Hold) -> Tensor:
    predictor, rss, noise = model.mean, hold(quadratic.rss0), values["sigma_eps"]
    parts = [values["intercept_std"][None]] if predictor.intercept else []
    if model.design.p:
        parts.append(values["w_std"][hold(np.append(predictor.free, predictor.shrunk))])
    if parts:
        below = np.zeros((len(quadratic.z), predictor.n_flat))
        root = np.block([[quadratic.flat, quadratic.cross], [below, quadratic.root]])
        errors = hold(np.append(quadratic.target, quadratic.z)) - hold(root) @ pt.concatenate(parts)
        rss += errors @ errors
    return -rss / (2 * noise**2) - hold(float(len(model.data))) * pt.log(noise)


def worth_integrating(model: Model, quadratic: Quadratic) -> bool:
    """Whether to sample by `_log_evidence`, which costs a factorisation but has no funnel."""
    # An informative prior ties the intercept to the weights, unless the columns are centred.
    apart = model.prior.intercept is None or model.left_out is None
    several = model.is_gaussian and any(scale.dim for scale in model.learned)
    return several and apart and not data_outweigh_prior(model, quadratic)


def _pullback(inputs: list[Tensor], outputs: Any, by_value: list[Tensor]) -> list[Tensor]:
    return [disconnected_type(), disconnected_type(), by_value[0] * inputs[1]]


# (value, slope, x) → value, for a function of the vector x whose slope is known.
_with_slope = OpFromGraph(
    [_value := pt.dscalar(), pt.dvector(), pt.dvector()],
    [_value + 0],
    inline=True,
    pullback=_pullback,
    connection_pattern=[[False], [False], [True]],
    on_unused_input="ignore",
)


def _log_evidence(model: Model, quadratic: Quadratic, values: Values, hold: Hold) -> Tensor:
    """log p(y | scales), with every coefficient integrated out.

    z ~ Normal(0, σε²K), where K = I + GGᵀ and G is `root` with each column times its prior SD over
    σε. `mean` is GᵀK⁻¹z, and `leverage` the diagonal of GᵀK⁻¹G.
    """
    noise = values["sigma_eps"]
    log_ratio = pt.log(model.blocks[0].sd(values, hold) / noise)
    ratio = pt.exp(log_ratio)
    root, z = hold(quadratic.root), hold(quadratic.z)
    if len(quadratic.z) < len(model.mean.shrunk):
        G = root * ratio
        factor = pt.linalg.cholesky(pt.eye(G.shape[0]) + G @ G.T)
        white_z, white_G = (pt.linalg.solve_triangular(factor, it, lower=True) for it in (z, G))
        mean, misfit, leverage = white_z @ white_G, white_z @ white_z, (white_G**2).sum(axis=0)
    else:
        # I + GᵀG has K's determinant. Transposed, it is in LAPACK's order and needs no copy.
        identity, gram = pt.eye(ratio.size), hold(quadratic.root.T @ quadratic.root)
        factor = pt.linalg.cholesky((identity + ratio[:, None] * gram * ratio).T)
        inverse = pt.linalg.solve_triangular(factor, identity, lower=True)
        mean = inverse @ (ratio * (z @ root)) @ inverse
        residuals = z - root @ (ratio * mean)
        misfit, leverage = residuals @ residuals + mean @ mean, 1 - (inverse**2).sum(axis=0)
    # These slopes are several times cheaper than differentiating a Cholesky factorisation.
    half_log_det = _with_slope(pt.log(pt.diagonal(factor)).sum(), leverage, log_ratio)
    rss = hold(quadratic.rss0) + _with_slope(misfit, -2 * mean**2, log_ratio)
    total = -half_log_det - rss / (2 * noise**2) - hold(float(quadratic.m)) * pt.log(noise)
    if (prior := model.prior.intercept) is not None:
        pivot = quadratic.flat[0, 0]
        spread = pt.sqrt((noise / hold(abs(pivot))) ** 2 + hold(prior.sigma) ** 2)
        total += pm.logp(pm.Normal.dist(hold(prior.mu), spread), hold(quadratic.target[0] / pivot))
    return total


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
        values = {"sigma_eps": pt.as_tensor(sigma_eps).mean()}
    if not name and context.name_for("X_std") in context.named_vars:
        name = f"predictor{1 + sum(it.name.endswith('X_std') for it in context.data_vars)}"
    center = np.append(predictor.center, np.zeros(predictor.size)) * predictor.intercept
    form = Separate(center, predictor.matrix(design.rows).squares / predictor.spread**2, constant)
    with pm.Model(name) if name else nullcontext():
        scales = (each for block in predictor.places for each in block.hyperparameters)
        values = add_scales(scales, values, constant)
        return add_eta(design, Coefficients(predictor, values, constant, form).add())
