"""Compiling a PyMC model for nutpie, and running its chains."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor

from bayesreg.engines import NUTS
from bayesreg.engines.sampled import Arrays
from bayesreg.errors import InputError
from bayesreg.progress import reporter
from bayesreg.threads import serial_blas

_TARGETS = (0.8, 0.95, 0.99)
# nutpie's names for the statistics that are kept, and the names that ArviZ reads.
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}


def interpreted() -> Any:
    """A context in which PyTensor runs graphs with NumPy, for those that run only a few times."""
    return pytensor.config.change_flags(mode="FAST_COMPILE")


def compile_model(model: pm.Model, names: Sequence[str]) -> Any:
    """Machine code for the density, its gradient and the variables `names`."""
    with interpreted():
        return nutpie.compile_pymc_model(model, var_names=list(names))


def run_chains(
    compiled: Any,
    names: Sequence[str],
    engine: NUTS,
    rng: np.random.Generator,
    *,
    tune: int,
    progress: bool,
    **options: Any,
) -> tuple[Arrays, Arrays]:
    """Draws of `names` and the sampler's statistics, each of shape (chain, draw, ...)."""
    report = reporter("NUTS: step")

    def show(chains: list[Any]) -> None:
        report(sum(it.finished_draws for it in chains), sum(it.total_draws for it in chains))

    for target in _TARGETS if engine.target_accept is None else [engine.target_accept]:
        # The chains already fill the cores.
        with serial_blas():
            try:
                trace = nutpie.sample(
                    compiled,
                    draws=engine.draws,
                    tune=engine.tune or tune,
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
        done = trace["sample_stats"].dataset
        if dict(done.sizes).get("draw") != engine.draws or np.isnan(done["logp"].values).any():
            raise KeyboardInterrupt
        stats = {name: done[own].values for own, name in STATISTICS.items()}
        if not stats["diverging"].any():
            break
    return {name: trace["posterior"][name].values for name in names}, stats


def run_compound(
    model: pm.Model,
    names: Sequence[str],
    engine: NUTS,
    rng: np.random.Generator,
    *,
    tune: int,
    progress: bool,
) -> tuple[Arrays, Arrays]:
    """As `run_chains`, by PyMC's own samplers, which can also move discrete variables."""
    tree = pm.sample(
        engine.draws,
        tune=engine.tune or tune,
        chains=engine.chains,
        cores=1,
        model=model,
        random_seed=rng,
        progressbar=progress,
        quiet=not progress,
        compute_convergence_checks=False,
    )
    done, none = tree["sample_stats"].dataset, np.zeros((engine.chains, engine.draws), dtype=bool)
    if tree["posterior"][names[0]].shape[:2] != none.shape:
        raise KeyboardInterrupt
    stats = {name: done[name].values for name in STATISTICS.values() if name in done}
    return {name: tree["posterior"][name].values for name in names}, {"diverging": none} | stats
