"""`compare`: fits, or formulas on one table, in one table of criteria."""

from typing import Any

from bayesreg.data.columns import show
from bayesreg.data.design import Design
from bayesreg.engines import Engine
from bayesreg.errors import InputError
from bayesreg.families import Family, Gaussian
from bayesreg.linear.closed_form import RidgeFit
from bayesreg.priors import Prior
from bayesreg.results.alignment import align, discrete_family, is_discrete
from bayesreg.results.comparison import Comparison
from bayesreg.selection.candidates import blaming, design_of, named, with_designs
from bayesreg.workflow.fitting import fit


def compare(
    models: Any,
    table: Any = None,
    *,
    prior: Prior | None = None,
    family: Family | None = None,
    engine: Engine | None = None,
    seed: int | None = None,
    progress: bool = False,
    **design_options: Any,
) -> Comparison:
    """Compare a list or dict of fits, designs, or formulas on `table`.

    Formulas are fitted on the rows that all of them can use. The other arguments are those of
    `fit`, and apply to the models that are not fitted yet.
    """
    found, notes = with_designs(named(models, 2), table, **design_options)
    designs = {name: design_of(name, model) for name, model in found.items()}
    for name, model in found.items():
        if isinstance(model, RidgeFit):
            raise InputError(
                f"{show(name)} comes from ridge(), and has no posterior for LOO and WAIC. Use "
                "fit(design, prior=priors.Ridge(penalty=...)), or cross_validate."
            )
    unfitted = {name: model for name, model in found.items() if isinstance(model, Design)}
    if not unfitted and (prior or family or engine):
        raise InputError("The models are fitted already. Leave out prior, family and engine.")
    # Refuse before fitting, which can take minutes.
    default = discrete_family(family if isinstance(family, Family) else Gaussian())
    discrete = {k: default if k in unfitted else is_discrete(model) for k, model in found.items()}
    alignment = align(designs, discrete)
    for name, design in unfitted.items():
        with blaming(show(name)):
            found[name] = fit(
                design, prior=prior, family=family, engine=engine, seed=seed, progress=progress
            )
    return Comparison(found, alignment, any(discrete.values()), notes)
