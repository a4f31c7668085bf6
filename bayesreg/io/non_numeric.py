"""Why a column that looks like numbers is text, in words that say what to do."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.errors import listed
from bayesreg.io.numerals import CODE, MARKS, MISSING_AMONG_NUMBERS, are_numbers, find_unit, first

# A few amounts such as "10 mg" and "20 mg" are categories; many are measurements.
_MOST_CATEGORIES = 12
_AMOUNT = r"^[<>≤≥~≈=]*\s*[+−-]?[0-9][0-9.,]*\s*[^0-9]{0,12}$"


def explain_numbers_as_text(name: str, values: pd.Series) -> str | None:
    """Why a text column that seems to hold numbers is not numeric. None if it holds labels."""
    counts = values.dropna().astype(str).value_counts(sort=False)
    written = pa.array(counts.index.tolist(), pa.string())
    cells = pc.utf8_trim_whitespace(written)
    gap = pc.is_in(cells, pa.array(MISSING_AMONG_NUMBERS))
    present = cells.filter(pc.invert(gap))
    number = pc.or_(*(are_numbers(cells, mark) for mark in MARKS))
    if pc.all(pc.match_substring_regex(present, r"^(?:[0-9.,]+[-+]|\([0-9]+\))$")).as_py():
        return None  # bands such as 50-, or items such as (1)
    amount = pc.or_(number, pc.match_substring_regex(cells, _AMOUNT))
    rows = counts.to_numpy()
    if not (
        2 * rows[number.to_numpy(False)].sum() > rows[~gap.to_numpy(False)].sum()
        or 2 * number.true_count > len(present)
        or number.true_count > _MOST_CATEGORIES
        or amount.true_count > max(_MOST_CATEGORIES, len(present) / 2)
    ):
        return None

    def locate(where: pa.Array) -> str:
        cell = first(written, where)
        return f"{cell!r} in row {values.index[(values.astype(str) == cell).argmax()]}"

    term = f"C({name})" if str(name).isidentifier() else f"C(`{name}`)"
    categories = f"If the values are categories, write {term}."
    as_numbers = f"read the table with {listed('numeric', name)}"
    units = {"", find_unit(present, any_word=False)}
    fits = (are_numbers(cells, mark, unit) for unit in sorted(units) for mark in MARKS)
    fit = max(fits, key=lambda fit: rows[fit.to_numpy(False)].sum())
    stray = pc.invert(pc.or_(fit, gap))
    if not stray.true_count:
        if (codes := pc.match_substring_regex(cells, CODE)).true_count:
            return (
                f"Column {name!r} holds codes with leading zeros or many digits, such as "
                f"{locate(codes)}. {categories} If they are amounts, {as_numbers}."
            )
        return (
            f"Column {name!r} holds numbers as text, such as {locate(fit)}. Convert it with "
            f"pandas.to_numeric, or {as_numbers}. {categories}"
        )
    if unit := find_unit(present, any_word=True):
        with_unit = [are_numbers(cells, mark, unit) for mark in MARKS]
        if any(it.true_count == len(present) for it in with_unit):
            return (
                f"Column {name!r} holds numbers with a unit, such as {locate(stray)}. If all are "
                f"in {unit!r}, remove it or {as_numbers}. {categories}"
            )
    strays = cells.filter(stray)[:5].to_pylist()
    count = rows[stray.to_numpy(False)].sum()
    fault = "is written unlike the others" if first(number, stray) else "is not a number"
    return (
        f"Column {name!r} holds numbers, but {locate(stray)} {fault}"
        f"{f' ({count:,} such cells in all)' if count > 1 else ''}. Correct it, or read the table "
        f"with {listed('missing', *strays)} to leave it out. {categories}"
    )
