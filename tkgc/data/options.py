"""The options that say how to read a source, where the source itself does not."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from tkgc.errors import TkgcError, require_choice
from tkgc.settings import resolve_settings

DATE_ORDERS = ("dmy", "mdy", "ymd")
UNITS = ("step", "nanosecond", "microsecond", "millisecond", "second", "minute", "hour", "day", "week", "month", "year")


@dataclass(frozen=True)
class ReadOptions:
    """Reading options. Every function that takes data accepts them as keywords.

    Args:
        columns: The header, or the column number from 1, of each role.
        relation_name: One relation for every row.
        entity_types: The types of the subjects and of the objects. If they differ, entities are named `type/name`.
        na_values: Cell values that mean "unknown". `ROLE=VALUE` limits a value to one role.
        date_order: The field order of dates such as 01/02/2014.
        time_format: A `strptime` format for the times.
        origin: The date of step 0, where times are numbers.
        unit: The length of one step.
        since: Keep only the facts that hold at this time or later.
        until: Keep only the facts that hold at this time or earlier.
        split: The shares of train, valid and test, or the two times at which valid and test begin.
        chronological: Whether to split by time instead of at random.
        split_seed: The seed of a random split.
        encoding: The encoding of a text file. The default is UTF-8.
        sheet: The sheet of a workbook.
    """

    columns: Mapping[str, str | int] | None = None
    relation_name: str | None = None
    entity_types: Sequence[str] | None = None
    na_values: Sequence[str] | None = None
    date_order: str | None = None
    time_format: str | None = None
    origin: str | None = None
    unit: str | None = None
    since: str | None = None
    until: str | None = None
    split: Sequence[Any] | None = None
    chronological: bool = False
    split_seed: int = 0
    encoding: str | None = None
    sheet: str | None = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "ReadOptions":
        """Validate and convert a user's keywords."""
        values = resolve_settings(keywords, cls, kind="option")[0]
        for name in ("entity_types", "na_values"):
            if values[name] is not None:
                values[name] = [str(item).strip() for item in _convert_to_list(values[name])]
        if values["split"] is not None:
            values["split"] = _convert_split(values["split"])
        return cls(**values)

    def __post_init__(self) -> None:
        if self.date_order is not None:
            require_choice("date order", self.date_order, DATE_ORDERS)
        if self.unit is not None:
            require_choice("unit", self.unit, UNITS)
        if self.origin is not None and self.unit in (None, "step"):
            raise TkgcError("origin needs a unit, such as --unit day")
        if self.origin is None and self.unit not in (None, "step", "year"):
            raise TkgcError(f"unit {self.unit} needs an origin, such as --origin 2014-01-01")
        if self.time_format is not None and self.unit is not None:
            raise TkgcError("time_format and unit exclude each other; pass one of them")
        if not isinstance(self.columns, Mapping | None):
            raise TkgcError('columns must map roles to headers or numbers, such as {"subject": "who"}')
        if self.relation_name is not None and not self.relation_name.strip():
            raise TkgcError("relation_name must not be empty")
        if self.relation_name is not None and "relation" in (self.columns or {}):
            raise TkgcError("relation_name and a relation column exclude each other; pass one of them")
        if self.entity_types is not None and (len(self.entity_types) != 2 or not all(self.entity_types)):
            raise TkgcError("entity_types must be the type of the subjects and that of the objects, such as user,item")
        if not 0 <= self.split_seed < 2**32:
            raise TkgcError("split_seed must be between 0 and 4294967295")

    def select(self, *names: str) -> dict[str, Any]:
        """Return those of the named options that are set."""
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


OPTION_NAMES = [field.name for field in fields(ReadOptions)]


def pop_read_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """Remove the reading options from `keywords`, leaving the settings, and return them."""
    return {name: keywords.pop(name) for name in OPTION_NAMES if name in keywords}


def _convert_to_list(value: Any) -> list[Any]:
    if isinstance(value, str):
        return value.split(",")
    return list(value) if isinstance(value, Collection) else [value]


def _convert_split(value: Any) -> list[float] | list[str]:
    """Return three shares as numbers, or two cut-off times as text."""
    items = _convert_to_list(value)
    if len(items) == 2:
        return [str(item).strip() for item in items]
    if len(items) == 3 and all(isinstance(item, Real) for item in items):
        shares = [float(item) for item in items]
        if min(shares) >= 0 and 0 < shares[0] <= sum(shares) < 1e18:
            return shares
    raise TkgcError(
        "split must be three shares, for train, valid and test, such as 80,10,10, "
        "or the two times at which valid and test begin, such as 2022-01-01,2024-01-01"
    )
