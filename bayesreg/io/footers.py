"""The rows under the header that are not data: blank ones, notes, and totals that add up."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesreg.errors import InputError, warn
from bayesreg.io.cells import TAIL_ROWS, Cells, trimmed
from bayesreg.io.columns import Converter, is_numeric
from bayesreg.io.numerals import is_number, is_word

_TOTAL = r"(?:grand |sub-? ?)?totals?|totale|totaal|sum|summe|gesamt|insgesamt|overall"
_MEAN = r"means?|median|average|avg\.?|mittelwert|moyenne"
_SUMMARY = rf"(?i)^(?:{_TOTAL}|{_MEAN})\s*:?$|\b(?:sub)?total\b"
_NOTE = re.compile(r"(?i)(?:sources?|notes?|quelle|generated|exported)\b.*:|\(\d+ rows?|©")
_COLUMNS_CHECKED = 8


def is_note(cells: Sequence[str]) -> bool:
    """Whether a row opens as only a note does, or has no number and opens as a footnote."""
    opening = next(filter(None, cells), "")
    marked = opening.startswith(("# ", "*", "†", "```")) and not any(map(is_number, cells))
    return marked or bool(_NOTE.match(opening))


def is_summary(cells: Sequence[str]) -> bool:
    return bool(re.search(_SUMMARY, next(filter(None, cells), "")))


def without_blanks_and_notes(cells: Cells, footer: int | None) -> Cells:
    """Also without repeated headers, which files that were joined end to end bring along."""
    names = cells.table.column_names
    # In a table of one column, a blank row is a missing value.
    if len(names) > 1:
        header = ["" if name.startswith("Unnamed: ") else name for name in names]
        first = trimmed(cells.table.column(0).cast(pa.string()).fill_null(""))
        rows = np.flatnonzero(pc.is_in(first, pa.array(["", header[0]])))
        for name, cell in zip(names, header, strict=True):
            text = trimmed(cells.table[name].take(rows).cast(pa.string()).fill_null(""))
            rows = rows[pc.is_in(text, pa.array(["", cell])).to_numpy()]
            if not len(rows):
                break
        blank = (row for row in rows.tolist() if cells.row(row) in (header, [""] * len(names)))
        cells = cells.without_rows(blank)
    n = end = len(cells.table)
    if cells.last and footer is not None:
        end = max(n - footer, 0)
    elif cells.last and len(names) > 1:
        while end > max(n - TAIL_ROWS, 1) and _is_closing_note(cells, end - 1):
            end -= 1
    return cells.without_rows(range(end, n))


def _is_closing_note(cells: Cells, position: int) -> bool:
    row = cells.row(position)
    (j, text), *others = [(j, cell) for j, cell in enumerate(row) if cell]
    if not is_word(text) or 2 * len(others) >= len(row) or (others and not _NOTE.match(text)):
        return False
    above = cells.table.column(j)[: min(max(position - TAIL_ROWS, 3), position, 1000)].to_pylist()
    labels = [cell for cell in map(str, above) if is_word(cell.strip())]
    if not labels or text.count(" ") > max(label.count(" ") for label in labels) + 2:
        return True
    return is_note(row) and not any(is_note([label]) for label in labels)


class Totals:
    """Follows the sums of a file's first numeric columns from run to run."""

    def __init__(self, converter: Converter) -> None:
        self.converter, self.rows = converter, 0
        self.categories: set[str] = set()  # labels such as "Total knee", whose rows are data
        self.sums: dict[str, np.ndarray] = {}  # of all rows, and of those since the last total

    def convert(self, cells: Cells, names: list[str]) -> pa.Table:
        """The converted rows, less those that are labelled as totals and add up."""
        labels = _summary_rows(cells, self.categories)
        table = self.converter.convert(cells.without_rows(labels), names)
        totals = self._adding_up(cells, labels, table) if labels else []
        if len(totals) < len(labels):
            table = self.converter.convert(cells.without_rows(totals), names)
        since = totals[-1] + 1 - len(totals) if totals else 0
        for name in _checked(table):
            carried = self.sums.get(name, np.zeros(2)) * [1, not totals]
            self.sums[name] = np.add(carried, [_sum(table[name]), _sum(table[name][since:])])
        self.rows += len(table)
        if totals:
            more = f", with {len(totals) - 1} more like it" if len(totals) > 1 else ""
            warn(
                f"In {self.converter.source}, the row ({_shown(cells, totals[0])}) sums up the "
                f"rows above it and was left out{more}. Delete such rows from the file, or give "
                "footer=0 if they are data."
            )
        elif cells.last and self.rows > 3:
            self._refuse_unlabelled(cells, table)
        return table

    def _adding_up(self, cells: Cells, labels: dict[int, str], table: pa.Table) -> list[int]:
        """The labelled rows that are totals. `table` holds all the other rows."""
        rows, numeric = np.array(list(labels)), _checked(table)
        above = rows - np.arange(len(rows))
        values, total, subtotal = np.zeros((3, len(rows), len(numeric)))
        for k, name in enumerate(numeric):
            values[:, k] = self.converter.values(cells.table[name].take(rows), name).to_numpy()
            sums = np.append(0, np.nancumsum(table[name].to_numpy(), dtype=float))[above]
            before = self.sums.get(name, np.zeros(2))
            total[:, k], subtotal[:, k] = sums + before[0], np.diff(sums, prepend=-before[1])
        adds_up = np.maximum(_share_equal(values, total), _share_equal(values, subtotal)) >= 0.5
        is_mean = (
            _share_equal(values, total / np.maximum(self.rows + above, 1)[:, None], 0.02) > 0.5
        )
        counts = Counter(labels.values())
        for (row, label), fits, mean in zip(labels.items(), adds_up, is_mean, strict=True):
            if fits and not re.match(f"(?i){_MEAN}", label):
                continue
            self.categories.add(label)
            total_like = re.fullmatch(rf"(?i)(?:.* )?(?:{_TOTAL}|mean|median)\s*:?", label)
            if counts[label] == 1 and (total_like or mean):
                after = len(cells.table) - row
                remedy = f"footer={after}" if cells.last and after <= TAIL_ROWS else "skip="
                raise InputError(
                    f"In {self.converter.source}, the row ({_shown(cells, row)}) is called "
                    f"{label!r}, but is not the sum of the rows above it. Delete it or give "
                    f"{remedy if row else 'skip=1'} to leave it out, or footer=0 if it is data."
                )
        return [row for row, label in labels.items() if label not in self.categories]

    def _refuse_unlabelled(self, cells: Cells, table: pa.Table) -> None:
        numeric = _checked(table)
        last = np.array([table[name][-1].as_py() for name in numeric], dtype=float)
        share = _share_equal(2 * last, np.array([self.sums[name][0] for name in numeric]), 1e-4)
        if share >= 0.5 and not any(map(is_word, row := cells.row(len(cells.table) - 1))):
            by_chance = share * np.isfinite(last).sum() < 2 or np.nanmax(np.abs(last)) < 20
            if not by_chance or (cells.row(0)[0] and not row[0]):
                raise InputError(
                    f"In {self.converter.source}, the last row ({_shown(cells, -1)}) is the sum of "
                    "the others. Give footer=1 to leave it out, or footer=0 if it is data."
                )


def _summary_rows(cells: Cells, categories: set[str]) -> dict[int, str]:
    """The rows with a label such as "Total" or "Mean", in order, and that label."""
    rows: dict[int, str] = {}
    for column in [it for it in cells.columns.values() if it.type == pa.string()][:4]:
        levels = column.unique() if len(column[:2000].unique()) < 1000 else column[-2000:]
        labels = set(levels.filter(pc.match_substring_regex(levels, _SUMMARY)).to_pylist())
        if labels := labels - categories:
            where = pc.is_in(column, pa.array(labels))
            found = column.filter(where).to_pylist()
            rows.update(zip(np.flatnonzero(where).tolist(), found, strict=True))
    return dict(sorted(rows.items()))


def _checked(table: pa.Table) -> list[str]:
    return [field.name for field in islice(filter(is_numeric, table.schema), _COLUMNS_CHECKED)]


def _sum(column: pa.ChunkedArray) -> float:
    return pc.sum(column.cast(pa.float64(), safe=False), min_count=0).as_py()


def _shown(cells: Cells, position: int) -> str:
    return ", ".join([*filter(None, cells.row(position))][:4])


def _share_equal(values: np.ndarray, sums: np.ndarray, tolerance: float = 1e-3) -> np.ndarray:
    """The share of each row's numbers that equal the sums, up to rounding. Some may be rates."""
    filled = np.isfinite(values) & (values != 0)
    equal = filled & np.isclose(values, sums, rtol=tolerance, atol=0)
    return equal.sum(axis=-1) / np.maximum(filled.sum(axis=-1), 1)
