"""The Laplace engine."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from bayesreg.blocks import noise_scale
from bayesreg.engines import Laplace
from bayesreg.engines.laplace.basis_size import basis_notes
from bayesreg.engines.laplace.expansion import Anchor, Approximation, Expansion
from bayesreg.engines.laplace.importance import Accuracy, Sampler
from bayesreg.engines.laplace.search import Search, approximation
from bayesreg.engines.propriety import check_proper
from bayesreg.engines.repair import refitter
from bayesreg.engines.sampled import Arrays, SampledPosterior
from bayesreg.engines.sampled_state import Found
from bayesreg.errors import Inaccurate
from bayesreg.model.model import Model


def laplace_posterior(model: Model, engine: Laplace, seed: int, progress: bool) -> SampledPosterior:
    """Raises `Inaccurate` if the engine fails its own check."""
    cautions, count = check_proper(model), engine.draws * engine.chains
    engine.require_room(sum(each.size for each in model.predictors) // 2 + 30)
    best = approximation(model, _start(model))
    cautions += basis_notes(model, best.mean[0], best.values)
    draws, accuracy = _draws(best, count, np.random.default_rng(seed))
    for name in set(model.family_scales) - {"sigma_eps"}:
        if _misses_upper_tail(best, name, np.log(draws[name])):
            cause = (
                f"Laplace's approximation misses the upper tail of {name}, which may be so large "
                "that the family without it, such as Poisson or Gaussian, would do."
            )
            if not model.stream:
                raise Inaccurate(cause)
            cautions.append(f"{cause} Do not trust its upper limit.")  # NUTS takes no stream.
    again = partial(_redraw, replace(best.expansion.anchor, posteriors=()), count, seed)
    return SampledPosterior.of(
        model,
        draws,
        engine.chains,
        stats={},
        accuracy=accuracy,
        cautions=tuple(cautions),
        found=Found(approximation=best),
        refitter=refitter(model, draws, again, engine.refits, progress),
    )


def _start(model: Model) -> Anchor | None:
    """For a stream, the mode on its sample of rows, which saves passes over all of them."""
    if model.stream and not model.is_gaussian:
        rows = model.design.sample.rows
        # The sample has to hold enough of a rare outcome to say anything.
        if model.family.unit_information(rows.response, rows.weights) * len(rows) >= 5:
            on_sample = replace(model, stream=lambda function, shared: function(shared, rows))
            with suppress(Inaccurate):
                best = Search(on_sample, tolerance=0.05).run()
                return Anchor(best.mean[0], best.values)
    return None


def _draws(best: Approximation, count: int, rng: np.random.Generator) -> tuple[Arrays, Accuracy]:
    theta, values, accuracy = Sampler(best, rng).run(count)
    model, squares = best.expansion.model, None
    if model.is_plain and model.mean.plain:
        k, gram = model.mean.n_flat, best.expansion.grams[0].dense
        left = gram[k:, k:] - gram[k:, :k] @ np.linalg.solve(gram[:k, :k], gram[:k, k:])
        squares = np.linalg.eigvalsh(left).clip(0) * noise_scale(best.expansion.anchor.values) ** 2
    return model.variables(theta, values, squares), accuracy


def _misses_upper_tail(best: Approximation, name: str, logs: np.ndarray) -> bool:
    """As φ or ν grows the likelihood levels off, which no quadratic in its log can foresee."""
    model, spread, edge = best.expansion.model, logs.std(), np.quantile(logs, 0.995)

    def height(log: float) -> float:
        values = {**best.values, name: np.exp(log)}
        at = Expansion(model, Anchor(best.mean[0], values)).given(values)
        return (at.log_evidence + model.log_hyperprior(values)).item()

    top, near, far = map(height, (np.median(logs), edge, edge + spread))
    # The mass beyond the edge, if the density falls on exponentially. It should be 0.005.
    return bool(np.exp(near - top) / (2.5 * max(near - far, 0.2)) > 0.02)


def _redraw(start: Anchor, count: int, seed: int, model: Model, number: int) -> Arrays:
    return _draws(approximation(model, start), count, np.random.default_rng([seed, number]))[0]
