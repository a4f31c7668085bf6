"""The base of priors, families and engine settings: frozen values that round-trip through JSON."""

import dataclasses
import math
import numbers
from typing import Any, ClassVar

from bayesreg.errors import InputError


@dataclasses.dataclass(frozen=True, repr=False)
class Description:
    """A frozen dataclass that prints as the call that makes it and can be saved as data."""

    kinds: ClassVar[dict[str, type[Description]]] = {}

    def __init_subclass__(cls) -> None:
        Description.kinds[cls.__name__] = cls

    def __repr__(self) -> str:
        given = (
            f"{field.name}={getattr(self, field.name)!r}"
            for field in dataclasses.fields(self)
            if getattr(self, field.name) != field.default
        )
        return f"{type(self).__name__}({', '.join(given)})"

    def to_dict(self) -> dict[str, Any]:
        """Plain data from which `from_dict` rebuilds an equal description."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {"kind": type(self).__name__} | {
            name: value.to_dict() if isinstance(value, Description) else value
            for name, value in values.items()
        }

    @staticmethod
    def from_dict(data: dict[str, Any]) -> Any:
        """Rebuild a description. Only subclasses of `Description` can be named."""
        values = {
            name: Description.from_dict(value)
            if isinstance(value, dict) and "kind" in value
            else value
            for name, value in data.items()
            if name != "kind"
        }
        return Description.kinds[data["kind"]](**values)

    def _require_number(self, name: str, *, minimum: float = 0.0, strict: bool = True) -> None:
        """Store field `name` as a float, or refuse it unless finite and above `minimum`."""
        value = getattr(self, name)
        if (
            isinstance(value, bool)
            or not isinstance(value, numbers.Real)
            or not math.isfinite(value)
            or (float(value) <= minimum if strict else float(value) < minimum)
        ):
            bound = f" {'above' if strict else 'of at least'} {minimum:g}"
            raise InputError(
                f"{type(self).__name__}({name}={value!r}): {name} must be a finite number"
                f"{bound if math.isfinite(minimum) else ''}."
            )
        object.__setattr__(self, name, float(value))
