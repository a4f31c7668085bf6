"""A design as text and as HTML."""

from html import escape
from typing import TYPE_CHECKING

from bayesreg.design.columns import quoted
from bayesreg.display import printable

if TYPE_CHECKING:
    from bayesreg.design.design import Design


def _facts(design: Design) -> list[tuple[str, str]]:
    free = [name for name, columns in design.terms.items() if not design.penalized[columns].all()]
    levels, names = design.response.levels, design.response.names
    coded = f", with {quoted(levels[1:])} as 1" if levels else ""
    scale = "standardised" if design.standardize else "not standardised"
    weights = "trials" if design.response.trials else "precisions"
    dropped = f" ({design.n_dropped:,} dropped)" if design.n_dropped else ""
    facts = [
        ("formula", " ".join((design.formula or "").split())),
        ("response", quoted(names or [design.response.name]) + coded),
        ("rows", f"{design.n:,}{dropped}"),
        ("columns", f"{design.p:,}, {scale}, {'with an' if design.intercept else 'no'} intercept"),
        ("terms", quoted(design.term_names, 12)),
        ("noise", quoted(design.noise.term_names if design.noise else (), 12)),
        ("unpenalised", quoted(free, 12)),
        ("weights", "" if design.sample.weights is None else weights),
        ("offset", "" if design.sample.offset is None else "added to the linear predictor"),
        *(("note", note) for note in design.notes),
    ]
    return [(key, printable(text)) for key, text in facts if text]


def as_text(design: Design) -> str:
    return "\n".join(["Design", *(f"  {key:<12} {text}" for key, text in _facts(design))])


def as_html(design: Design) -> str:
    row = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
    rows = "".join(row.format(key, escape(text)) for key, text in _facts(design))
    return f'<table class="tex2jax_ignore"><caption>Design</caption>{rows}</table>'
