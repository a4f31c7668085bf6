"""The options that settle what a file leaves ambiguous."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from bayesreg.errors import InputError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_THOUSANDS = (".", ",", " ", "'")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `read_table`, checked. Whatever is None is worked out from the file."""

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    quote: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    header: int | None = None
    skip: int | None = None
    footer: int | None = None
    short_rows: bool = False
    missing: Sequence[str] = ()
    text: Sequence[str] = ()
    numeric: Sequence[str] = ()
    lowercase: Sequence[str] = ()

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Options:
        """As the constructor, but a keyword of some other library gets the list of ours."""
        known = [field.name for field in fields(cls)]
        if name := min(keywords.keys() - known, default=None):
            raise InputError(f"{name}= is not an option for tables. They are: {', '.join(known)}.")
        return cls(**keywords)

    def __post_init__(self) -> None:
        for name in ("missing", "text", "numeric", "lowercase"):
            object.__setattr__(self, name, as_texts(getattr(self, name)))
        if self.separator in _SEPARATOR_NAMES:
            object.__setattr__(self, "separator", _SEPARATOR_NAMES[self.separator])
        self._require("separator", _is_symbol(self.separator), 'one character, such as ";"')
        self._require("quote", self.quote == "" or _is_symbol(self.quote), 'one character, or ""')
        self._require("decimal", self.decimal in (".", ","), '"." or ","')
        self._require("thousands", self.thousands in _THOUSANDS, "one of . , ' or a space")
        self._require("thousands", self.thousands != self.decimal, "another mark than decimal=")
        for name in ("header", "skip", "footer"):
            value = getattr(self, name)
            self._require(name, isinstance(value, int) and value >= 0, "a whole number, 0 or more")
        if self.encoding is not None:
            try:
                object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
            except LookupError:
                self._require("encoding", False, 'a name such as "utf-8" or "cp1252"')
        if self.decimal is None and self.thousands in (".", ","):
            object.__setattr__(self, "decimal", "," if self.thousands == "." else ".")
        if both := set(self.numeric) & {*self.text, *self.lowercase}:
            raise InputError(f"Column {min(both)!r} is to be both numbers and text. Choose one.")

    def after(self, earlier: dict[str, Any]) -> Options:
        """These options, and where they are silent those with which a fit's table was read."""
        merged = {name: getattr(self, name) or value for name, value in earlier.items()}
        merged["decimal"] = self.decimal  # an earlier one yields to what the new cells prove
        merged["missing"] = [*self.missing, *earlier.get("missing", ())]
        for name in ("text", "numeric", "lowercase"):
            inherited = set(earlier.get(name, ())).difference(self.named_columns)
            merged[name] = inherited.union(getattr(self, name))
        return replace(self, **merged, thousands=None)

    @property
    def named_columns(self) -> tuple[str, ...]:
        return (*self.text, *self.numeric, *self.lowercase)

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if getattr(self, name) is not None and not holds:
            raise InputError(f"{name}={getattr(self, name)!r} cannot be used. Give {wanted}.")


def as_texts(given: Any) -> tuple[str, ...]:
    """A list of names or spellings, which may be given as one alone or as None."""
    if given is None:
        return ()
    return tuple(map(str, [given] if isinstance(given, str | int | float) else given))


def _is_symbol(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in "\r\n"
