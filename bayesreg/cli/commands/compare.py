"""`bayesreg compare`."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayesreg.cli import options
from bayesreg.cli.outputs import REPORT, claim_folder, publish, saved_fit
from bayesreg.cli.spelling import with_flags
from bayesreg.cli.terminal import show, show_json, working
from bayesreg.errors import InputError

if TYPE_CHECKING:
    from bayesreg.results.comparison import Comparison
    from bayesreg.results.validation import Validation
    from bayesreg.selection.splits import Splitter

_folding = options.panel("Cross-validation")
_LeaveOut = Annotated[
    str | None, _folding(metavar="COLUMN", help="Compare on a new group, with no refits.")
]
_SOURCES_HELP = f"{options.DATA_HELP} Or, with no --formula, two or more saved fits."
_Sources = Annotated[
    list[str], typer.Argument(metavar="DATA | FIT...", help=_SOURCES_HELP, show_default=False)
]


@dataclass(frozen=True)
class Candidates:
    """The models: every formula with every prior and family, and with every model file."""

    formula: Annotated[
        list[str] | None,
        options.model_option("--formula", "-f", help='Such as "log(y) ~ x + group". Repeatable.'),
    ] = None
    prior: Annotated[
        list[str] | None, options.model_option(help=f"{options.PRIOR_HELP} Repeatable.")
    ] = None
    family: Annotated[
        list[str] | None, options.model_option(help=f"{options.FAMILY_HELP} Repeatable.")
    ] = None
    model: Annotated[
        list[Path] | None,
        options.model_option(metavar="FILE", help="Run this file's build(design). Repeatable."),
    ] = None
    name: Annotated[
        list[str] | None, options.model_option(help="A name for each formula or fit, in order.")
    ] = None

    def named(self, sources: list[str]) -> dict[str, str]:
        """The formulas, or the paths of fits, by name."""
        names = self.name or [" ".join(source.split()) for source in sources]
        if len(names) != len(sources):
            raise InputError(f"Give --name {len(sources)} times, or not at all.")
        _require_distinct(names)
        return dict(zip(names, sources, strict=True))

    def keywords(
        self, engine: options.EngineName | None, sampling: options.Sampling
    ) -> dict[str, Any]:
        """The arguments of `compare`, but for the table and its options."""
        from bayesreg.cli.parsing import is_exact, model_keywords

        for given in (self.prior, self.family, self.model):
            _require_distinct(list(map(str, given or [])))
        variants: list[tuple[Any, Any, Path | None]] = [
            (None, None, path) for path in self.model or []
        ]
        if self.prior or self.family or not variants:
            default: list[Any] = [None]
            variants[:0] = product(self.prior or default, self.family or default, default)
        # NUTS's own settings are for the models that need it, and do not fail the exact ones.
        plain = options.Sampling(draws=sampling.draws, chains=sampling.chains)
        mixed = engine is None and not all(is_exact(*each) for each in variants)
        settings = [
            model_keywords(*each, engine, plain if mixed and is_exact(*each) else sampling)
            for each in variants
        ]

        formulas = self.named(self.formula or [])
        if len(formulas) * len(variants) < 2:
            raise InputError("That is one model. Repeat --formula, --prior, --family or --model.")
        found: dict[str, Any] = {
            key: {} for key in ("models", "prior", "family", "engine", "model")
        }
        for (title, formula), k in product(formulas.items(), range(len(variants))):
            parts = [title] * (len(formulas) > 1)
            parts += [str(part) for part in variants[k] if part and len(variants) > 1]
            for key, value in (settings[k] | {"models": formula}).items():
                if key in found:
                    found[key][", ".join(parts)] = value
        return found


def _require_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise InputError(f"{max(names, key=names.count)!r} is given twice. Give it once.")


@dataclass(frozen=True)
class Folding:
    """How to cross-validate the models as well, if at all."""

    folds: Annotated[int | None, _folding(help="Also cross-validate, in this many folds.")] = None
    repeats: Annotated[int | None, _folding(help="Deal the folds this many times.")] = None
    groups: Annotated[
        str | None, _folding(metavar="COLUMN", help="Keep each group's rows in one fold.")
    ] = None
    time: Annotated[
        str | None, _folding(metavar="COLUMN", help="Predict each span from the earlier rows.")
    ] = None

    def splitter(self) -> "Splitter | None":
        from bayesreg.selection.splits import ForwardInTime, KFold, LeaveOneOut, require_count

        if self == Folding():
            return None
        if self.folds is not None:
            require_count(self.folds, "folds", 1 if self.time else 2)
        if self.time is not None:
            if self.groups is not None or self.repeats is not None:
                raise InputError("--time fixes the folds. Leave out --groups and --repeats.")
            return ForwardInTime(self.folds or 5, self.time)
        if self.folds is None and self.repeats is None:
            return LeaveOneOut(groups=self.groups)
        return KFold(
            self.folds or 10, 1 if self.repeats is None else self.repeats, groups=self.groups
        )


def run(
    sources: _Sources,
    *,
    candidates: Candidates,
    out: options.ReportFolder = None,
    as_json: options.AsJson = False,
    overwrite: options.Overwrite = False,
    leave_out: _LeaveOut = None,
    folding: Folding,
    shaping: options.Shaping,
    engine: options.EngineChoice = None,
    sampling: options.Sampling,
    reading: options.Reading,
) -> None:
    """Compare models by LOO, WAIC and AIC, and say whether the data can tell them apart."""
    from bayesreg.selection.comparing import compare
    from bayesreg.selection.validating import cross_validate

    splitter = folding.splitter()
    if leave_out and (splitter or out):
        raise InputError("--leave-out prints one table. It takes no --out or cross-validation.")
    claim_folder(out, [REPORT], [*sources, *(candidates.model or [])], overwrite=overwrite)
    if candidates.formula:
        if len(sources) > 1:
            raise InputError(f"Formulas take one table, not {len(sources)}. Quote each formula.")
        keywords = candidates.keywords(engine, sampling)
        table = reading.table(sources[0])
        keywords |= {"table": table, **shaping.keywords(table)}
    else:
        fitting = Candidates(name=candidates.name), options.Shaping(), options.Reading(), None
        settled = fitting == (candidates, shaping, reading, engine)
        settled &= sampling == options.Sampling(seed=sampling.seed)
        if len(sources) < 2 or not settled or folding.groups or folding.time:
            raise InputError(
                "Give a table and --formula, or else two or more saved fits. Those keep their own "
                "settings, and take only --name, --folds, --repeats, --seed and the output options."
            )
        keywords = {"models": _loaded(candidates.named(sources))}
    keywords |= {"seed": sampling.seed, "progress": True}

    with working("Fitting and leaving out each row"):
        comparison = compare(**keywords, leave_out=leave_out)
        parts = comparison._parts()
    validation = None
    if splitter is not None:
        with working("Cross-validating"):
            validation = cross_validate(**keywords, folds=splitter, by="elpd")
        parts += [
            validation.headline,
            validation.table.loc[comparison.table.index].rename(index=comparison.short_names),
            *(note for note in validation.notes if note not in comparison.notes),
        ]
    publish(comparison, out, validation=validation)
    if as_json and leave_out:
        show_json({key: getattr(comparison, key) for key in ("best", "verdict", "table", "notes")})
    elif as_json:
        show_json(_document(comparison, validation))
    else:
        notes = {*comparison.notes, *(validation.notes if validation else ())}
        show(with_flags(it) if isinstance(it, str) and it in notes else it for it in parts)


def _loaded(paths: dict[str, str]) -> dict[str, Any]:
    from bayesreg.results.loading import load

    return {name: load(saved_fit(Path(path))) for name, path in paths.items()}


def _document(comparison: "Comparison", validation: "Validation | None") -> dict[str, Any]:
    from bayesreg.cli.summaries import description_of

    rows = comparison.influential_rows()
    return {
        "response": comparison.response,
        "n": comparison.n,
        "best": comparison.best,
        "decisive": comparison.decisive,
        "verdict": comparison.verdict,
        "winners": comparison.winners,
        "table": comparison.table,
        "evidence": comparison.evidence,
        "models": {name: description_of(comparison.fits[name]) for name in comparison.table.index},
        "influential_rows": [{"row": row, **values} for row, values in rows.iterrows()],
        "cross_validation": validation
        and {
            "scheme": validation.scheme,
            "seed": validation.seed,
            "verdict": validation.verdict,
            "table": validation.table,
            "notes": validation.notes,
        },
        "notes": comparison.notes,
    }
