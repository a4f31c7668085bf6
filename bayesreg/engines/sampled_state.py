"""A `SampledPosterior` as JSON's types and arrays of numbers, for a saved file."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.descriptions import Description
from bayesreg.design.design import Design
from bayesreg.engines.laplace.expansion import Approximation
from bayesreg.engines.laplace.importance import Accuracy
from bayesreg.posterior import PlugIn, Pointwise

if TYPE_CHECKING:
    from bayesreg.engines.sampled import Arrays, SampledPosterior


@dataclass(frozen=True, eq=False)
class Found:
    """Answers that an engine or a saved file supplies, so that the draws need not.

    expansion: for a streamed design, the arrays from which `approximation` is made again.
    """

    plug_in: PlugIn | None = None
    loo: Pointwise | None = None
    waic: np.ndarray | None = None
    approximation: Approximation | None = None
    expansion: Arrays = field(default_factory=dict)


def write_state(posterior: SampledPosterior) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """JSON and arrays for `read_state`. LOO is among them, since a loaded fit cannot refit."""
    arrays = {f"variable{j}": values for j, values in enumerate(posterior.variables.values())}
    arrays |= {f"stat_{name}": values for name, values in posterior.stats.items()}
    state = {
        "prior": posterior.prior and posterior.prior.to_dict(),
        "family": posterior.family and posterior.family.to_dict(),
        "discrete": posterior.discrete,
        "variables": list(posterior.variables),
        "stats": list(posterior.stats),
        "dims": posterior.dims,
        "coords": posterior.coords,
        "cautions": list(posterior.cautions),
        "accuracy": posterior.accuracy and asdict(posterior.accuracy),
    }
    if posterior.design.streamed:
        return state, arrays | posterior.found.expansion
    loo, waic = posterior.pointwise("loo"), posterior.pointwise("waic")
    plug_in = posterior.plug_in()
    k = 0 * loo.elpd if loo.pareto_k is None else loo.pareto_k
    arrays["loo"] = np.stack([loo.elpd, loo.p_eff, k])
    arrays["plug_in"] = np.append(plug_in.log_likelihood, [plug_in.df, plug_in.n_parameters])
    arrays["waic"] = np.stack([waic.elpd, waic.p_eff])
    return state | {"loo_note": loo.note, "plug_in_note": plug_in.note}, arrays


def read_state(design: Design, state: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    """The posterior's fields."""
    stats = {name: arrays[f"stat_{name}"] for name in state["stats"]}
    if design.streamed:
        own = (name for name in arrays if not name.startswith("variable"))
        found = Found(expansion={name: arrays[name] for name in own})
    else:
        elpd, p_eff, pareto_k = arrays["loo"]
        df, n_parameters = arrays["plug_in"][-2:].tolist()
        plug_in = PlugIn(arrays["plug_in"][:-2], df, n_parameters, state["plug_in_note"])
        loo = Pointwise(elpd, p_eff, pareto_k if stats else None, state["loo_note"])
        found = Found(plug_in, loo, arrays["waic"])
    return {
        "design": design,
        "prior": state["prior"] and Description.from_dict(state["prior"]),
        "response": state["family"] and Description.from_dict(state["family"]),
        "own_discrete": not state["family"] and bool(state["discrete"]),
        "variables": {name: arrays[f"variable{j}"] for j, name in enumerate(state["variables"])},
        "stats": {k: it.astype(bool) if k == "diverging" else it for k, it in stats.items()},
        "accuracy": state["accuracy"] and Accuracy(**state["accuracy"]),
        "dims": state["dims"],
        "coords": state["coords"],
        "cautions": tuple(state["cautions"]),
        "found": found,
    }
