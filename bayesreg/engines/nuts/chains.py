"""Running the chains of a PyMC model, and reading their draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import nutpie
import pytensor

from bayesreg.engines import NUTS
from bayesreg.engines.sampled import Arrays
from bayesreg.errors import InputError, listing
from bayesreg.progress import reporter
from bayesreg.threads import serial_blas

_TARGETS = (0.8, 0.95, 0.99)
# ArviZ's names for the statistics that are kept, and nutpie's where they differ.
_STATISTICS = ("diverging", "energy", "lp", "tree_depth", "n_steps", "step_size", "acceptance_rate")
_IN_NUTPIE = {"lp": "logp", "tree_depth": "depth", "acceptance_rate": "mean_tree_accept"}


def interpreted() -> Any:
    """A context in which PyTensor runs graphs with NumPy, for those that run only a few times."""
    return pytensor.config.change_flags(mode="FAST_COMPILE")


def read_draws(tree: Any, names: Mapping[str, str]) -> tuple[Arrays, Arrays]:
    """Variables and statistics, each (chain, draw, ...). `names` maps ours to the sampler's."""
    posterior = tree["posterior"].dataset
    if absent := [name for name in names.values() if name not in posterior]:
        raise InputError(f"The draws lack {listing(absent)}. Give those of this model, all kept.")
    found = {k: posterior[name].transpose("chain", "draw", ...).values for k, name in names.items()}
    own = tree["sample_stats"].dataset if "sample_stats" in tree.children else {}
    keys = {name: name if name in own else _IN_NUTPIE.get(name) for name in _STATISTICS}
    stats = {name: own[key].values for name, key in keys.items() if key in own}
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    return found, {"diverging": np.zeros(shape, dtype=bool)} | stats


def run_chains(
    compiled: Any,
    names: Mapping[str, str],
    engine: NUTS,
    rng: np.random.Generator,
    progress: bool,
    thin: int = 1,
    **options: Any,
) -> tuple[Arrays, Arrays]:
    """Sample by nutpie, with smaller steps if any draw diverges. See `read_draws`.

    It keeps one draw in `thin`, which counts as diverging if any of those did.
    """
    report = reporter("NUTS: step")

    def show(chains: list[Any]) -> None:
        report(sum(it.finished_draws for it in chains), sum(it.total_draws for it in chains))

    for target in _TARGETS if engine.target_accept is None else [engine.target_accept]:
        try:
            with serial_blas():  # the chains already fill the cores
                tree = nutpie.sample(
                    compiled,
                    draws=thin * engine.draws,
                    chains=engine.chains,
                    seed=int(rng.integers(1, 2**63)),
                    target_accept=target,
                    save_warmup=False,
                    progress_bar=progress,
                    progress_callback=None if progress else show,
                    **options,
                )
        except RuntimeError as error:
            raise InputError(
                f"NUTS could not run on this model: {str(error).splitlines()[0]}. "
                "Check that the priors allow scales near those of the data."
            ) from error
        # nutpie answers Ctrl-C by returning the draws that it has.
        done = tree["sample_stats"].dataset
        if done.sizes.get("draw") != thin * engine.draws or np.isnan(done["logp"].values).any():
            raise KeyboardInterrupt
        if not done["diverging"].any():
            break
    found, stats = read_draws(tree, names)
    diverging = stats["diverging"].reshape(engine.chains, -1, thin).any(axis=2)
    found, stats = ({k: it[:, ::thin] for k, it in each.items()} for each in (found, stats))
    return found, stats | {"diverging": diverging}
