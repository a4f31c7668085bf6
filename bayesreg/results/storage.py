"""Writing a fit and reading it again. The file holds JSON and numbers, and nothing that runs."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from typing import Any

import numpy as np

from bayesreg.descriptions import Description
from bayesreg.design.design import Design
from bayesreg.design.summaries.design import StreamedDesign
from bayesreg.design.summaries.summary import Summary
from bayesreg.engines import Engine
from bayesreg.engines.exact.posterior import ExactPosterior
from bayesreg.errors import InputError
from bayesreg.families import Family
from bayesreg.linear.decomposing import decompose
from bayesreg.posterior import Posterior
from bayesreg.priors import Prior
from bayesreg.results.checks import checks_table
from bayesreg.results.criteria import Total, Totals
from bayesreg.results.migration import from_format_1
from bayesreg.results.netcdf import Group, format_of, opened, read_numbers, write_groups

_GROUP = "bayesreg"


def save_fit(fit: Any, path: str | PathLike[str], *, everything: bool = False) -> None:
    """Write a `Fit`: ArviZ's groups, and beside them what `load` needs."""
    from bayesreg.results.inference_data import inference_data

    if not isinstance(path, str | PathLike):
        raise InputError(f"A fit is saved to a path, not to a {type(path).__name__}.")
    # Not `fit.idata`, which its user may have changed or added to.
    tree = inference_data(fit, complete=everything)
    groups: dict[str, Group] = {
        name: {
            str(key): (tuple(map(str, variable.dims)), variable.values)
            for key, variable in group.variables.items()
        }
        for name, group in tree.children.items()
    }
    descriptions = {"prior": fit.prior, "family": fit.family, "engine": fit.engine}
    manifest: dict[str, Any] = {name: it and it.to_dict() for name, it in descriptions.items()}
    manifest["seed"] = fit.seed
    manifest["checks"] = fit.checks().reset_index().to_numpy().tolist()
    parts: dict[str, Any] = {}
    if fit.design.streamed:
        parts["summary"], manifest["totals"] = fit.design.summary.to_state(), asdict(fit.totals)
    else:
        parts["design"] = fit.design.to_state()
    if isinstance(fit.posterior, ExactPosterior):
        manifest["draws"] = [name for name in tree["posterior"].data_vars if name != "mu"]
    else:
        parts["sampled"] = fit.posterior.to_state()
    arrays: dict[str, np.ndarray] = {}
    for part, (state, own) in parts.items():
        manifest[part] = {"state": state, "arrays": list(own)}
        arrays |= {f"{part}_{name}": np.asarray(values) for name, values in own.items()}
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    groups[_GROUP] = {
        name: (tuple(f"size_{size}_{axis}" for axis, size in enumerate(values.shape)), values)
        for name, values in arrays.items()
    }
    write_groups(path, groups, read_fit)


def read_fit(path: str | PathLike[str]) -> tuple[Any, ...]:
    """The fields of the `Fit`, in order."""
    with opened(path) as file:
        manifest = json.loads(read_numbers(file, _GROUP, "manifest").tobytes())

        def state_of(part: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
            names = manifest[part]["arrays"]
            arrays = {name: read_numbers(file, _GROUP, f"{part}_{name}") for name in names}
            if format_of(file) == 1:
                from_format_1(part, manifest[part]["state"], arrays)
            return manifest[part]["state"], arrays

        design: Design
        if "summary" in manifest:
            design = StreamedDesign(Summary.from_state(*state_of("summary")))
        else:
            design = Design.from_state(*state_of("design"))
        seed = int(manifest["seed"])
        prior = manifest["prior"] and _description(manifest["prior"], Prior)
        family = manifest["family"] and _description(manifest["family"], Family)
        engine = _description(manifest["engine"], Engine)
        posterior: Posterior
        if "sampled" in manifest:
            from bayesreg.engines.sampled import SampledPosterior

            posterior = SampledPosterior.from_state(design, *state_of("sampled"))
        else:
            posterior = ExactPosterior(decompose(design), prior, family, engine, seed)
            # The seed would give other draws under another NumPy or LAPACK.
            for name in manifest["draws"]:
                posterior.saved_draws[name] = read_numbers(file, "posterior", name)
        totals = None
        if design.streamed:
            saved = manifest["totals"].items()
            own: Any = {k: Total(**it) if isinstance(it, dict) else it for k, it in saved}
            totals = Totals(**own)
        checks = checks_table(manifest["checks"]) if "checks" in manifest else None
    return design, prior, family, engine, seed, posterior, totals, checks


def _description(saved: Mapping[str, Any], kind: type[Description]) -> Any:
    if not isinstance(description := Description.from_dict(dict(saved)), kind):
        raise TypeError(f"{description!r} is not a {kind.__name__}")
    return description
