"""Why a column that looks like numbers is text, in words that say what to do."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.errors import listed
from bayesreg.io import numerals
from bayesreg.io.numerals import MARKS, are_numbers, find_unit

# A few amounts such as "10 mg" and "20 mg" are categories; many are measurements.
_MOST_CATEGORIES = 12
_AMOUNT = r"^[<>≤≥~≈=]*\s*[+−-]?[0-9][0-9.,]*\s*[^0-9]{0,12}$"


def explain_numbers_as_text(name: str, values: pd.Series) -> str | None:
    """Why a text column that seems to hold numbers is not numeric. None if it holds labels."""
    counts = values.dropna().astype(str).value_counts(sort=False)
    counts = counts[~counts.index.str.strip().isin(numerals.MISSING_AMONG_NUMBERS)]
    cells = pc.utf8_trim_whitespace(pa.array(counts.index.tolist(), pa.string()))
    if numerals.first_not(cells, r"[0-9.,]+[-+]|\([0-9]+\)") is None:
        return None  # bands such as 50-, or items such as (1)
    number = pc.or_(*(are_numbers(cells, mark) for mark in MARKS)).to_numpy(False)
    amount = number | pc.match_substring_regex(cells, _AMOUNT).to_numpy(False)
    mostly = 2 * counts[number].sum() > counts.sum() or number.mean() > 0.5
    many = number.sum() > _MOST_CATEGORIES or amount.sum() > max(_MOST_CATEGORIES, len(cells) / 2)
    if not (mostly or many):
        return None

    def locate(position: int) -> str:
        cell = counts.index[position]
        return f"{cell!r} in row {values.index[(values.astype(str) == cell).argmax()]}"

    term = f"C({name})" if str(name).isidentifier() else f"C(`{name}`)"
    categories = f"If the values are categories, write {term}."
    as_numbers = f"read the table with {listed('numeric', name)}"
    units = sorted({"", find_unit(cells, any_word=False)})
    misfits = (~are_numbers(cells, mark, unit).to_numpy(False) for unit in units for mark in MARKS)
    odd = min(misfits, key=lambda it: counts[it].sum())
    if not odd.any():
        if (code := pc.index(pc.match_substring_regex(cells, numerals.CODE), True).as_py()) >= 0:
            return (
                f"Column {name!r} holds codes with leading zeros or many digits, such as "
                f"{locate(code)}. {categories} If they are amounts, {as_numbers}."
            )
        return (
            f"Column {name!r} holds numbers as text, such as {locate(0)}. Convert it with "
            f"pandas.to_numeric, or {as_numbers}. {categories}"
        )
    example, count = locate(odd.argmax()), counts[odd].sum()
    unit = find_unit(cells, any_word=True)
    if unit and any(pc.all(are_numbers(cells, mark, unit)).as_py() for mark in MARKS):
        return (
            f"Column {name!r} holds numbers with a unit, such as {example}. If all are in "
            f"{unit!r}, remove it or {as_numbers}. {categories}"
        )
    missing = listed("missing", *counts.index[odd][:5].str.strip())
    fault = "is written unlike the others" if number[odd].any() else "is not a number"
    return (
        f"Column {name!r} holds numbers, but {example} {fault}"
        f"{f' ({count:,} such cells in all)' if count > 1 else ''}. Correct it, or read the table "
        f"with {missing} to leave it out. {categories}"
    )
