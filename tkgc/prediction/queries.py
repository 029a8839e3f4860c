"""A user's queries, converted from names and dates to ids and times."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tkgc.data.facts import Facts
from tkgc.data.options import ReadOptions
from tkgc.data.tables import cells
from tkgc.data.tables.columns import FactTable, read_fact_table, standardize_columns
from tkgc.data.tables.directories import get_stored_name_map
from tkgc.data.tables.entities import resolve_entity_names
from tkgc.data.tables.frames import is_frame
from tkgc.data.tables.headers import ENTITY_ROLES
from tkgc.data.tables.table import TableGroup
from tkgc.data.time.errors import InvalidTimeError
from tkgc.data.time.reference import parse_query_time, parse_query_times
from tkgc.data.time.timestamps import UNKNOWN, IntArray
from tkgc.errors import TkgcError, create_unknown_name_error
from tkgc.log import log

SLOTS = ("subject", "relation", "object", "time")
SUBJECT, RELATION, OBJECT, TIME = range(len(SLOTS))
_OPEN_SLOT_MESSAGE = "give three of subject, relation, object and time; the one left out is predicted"
_MAX_SUGGESTED_NAMES = 20  # searching for similar names is slow
_MAX_INVALID_TIMES = 20  # more suggests that the whole column is misread


@dataclass(frozen=True)
class NamedQueries:
    """Queries that a user gave by name.

    Attributes:
        slots: [queries, 4]. Ids and a time, with UNKNOWN in the open slot. A whole fact has no open slot.
        errors: [queries]. Why a query cannot be answered, or "".
        numbers: [queries]. The position of each query in its table, counted from 1.
        texts: By slot, the cells as they were given, where some query has an error.
        extra_columns: The other columns of a table, or None for a single query.
        keeps_index: Whether the index of `extra_columns` is that of the user's frame.
    """

    slots: IntArray
    errors: np.ndarray
    numbers: IntArray
    texts: dict[str, np.ndarray] = field(default_factory=dict)
    extra_columns: pd.DataFrame | None = None
    keeps_index: bool = False

    @property
    def open_slots(self) -> IntArray:
        """The slot that each query asks for. A whole fact is scored as a query for its object."""
        is_open = self.slots == UNKNOWN
        return np.where(is_open.any(1), is_open.argmax(1), OBJECT)

    @classmethod
    def read(cls, facts: Facts, values: tuple[Any, ...], table: Any, options: dict[str, Any]) -> "NamedQueries":
        """Read one query, or a table of them, as `facts` was read.

        Args:
            facts: The dataset that the queries refer to.
            values: The subject, relation, object and time of one query, with None in the open slot.
            table: A path, a frame or a list of dictionaries with a query in each row, or None.
            options: Reading options, which override `facts.read_options`.
        """
        read_options = ReadOptions.of(options)
        if table is None:
            return cls(_encode_query(facts, values, read_options), np.array([""], object), np.ones(1, np.int64))
        if any(value is not None for value in values):
            raise TkgcError("give either one query or a file of queries, not both")
        if isinstance(table, list | tuple):
            table = pd.DataFrame(table, dtype=object)
        if not isinstance(table, pd.DataFrame):
            return _read_table(facts, table if is_frame(table) else Path(table).expanduser(), read_options)[0]
        return _read_frame(facts, table, read_options)


def _encode_query(facts: Facts, values: tuple[Any, ...], options: ReadOptions) -> IntArray:
    slots = np.full((1, len(SLOTS)), UNKNOWN)
    for index, (slot, value) in enumerate(zip(SLOTS, values, strict=True)):
        if value is not None and slot == "time":
            slots[:, index] = parse_query_time(str(value), facts, options)
        elif value is not None:
            slots[:, index] = look_up_names(facts, slot, [str(value).strip()])
    _fill_only_relation(facts, slots)
    if (slots == UNKNOWN).sum() > 1:
        raise TkgcError(_OPEN_SLOT_MESSAGE)
    return slots


def _read_frame(facts: Facts, frame: pd.DataFrame, options: ReadOptions) -> NamedQueries:
    if not len(frame):
        no_rows = np.zeros((0, len(SLOTS)), np.int64)
        extra_columns = frame.drop(columns=list(SLOTS), errors="ignore")
        return NamedQueries(no_rows, np.zeros(0, object), no_rows[:, 0], {}, extra_columns, keeps_index=True)
    has_named_index = any(name is not None and name not in frame.columns for name in frame.index.names)
    numbered = frame.reset_index(drop=not has_named_index, allow_duplicates=True)
    queries, table = _read_table(facts, numbered, options)
    positions = table.rows.frame.index.to_numpy()  # blank rows are gone
    index_width = numbered.shape[1] - frame.shape[1]
    extra_indices = [index - index_width for index in table.schema.ignored_indices if index >= index_width]
    return replace(queries, numbers=positions + 1, extra_columns=frame.iloc[positions, extra_indices], keeps_index=True)


def _read_table(facts: Facts, data: Any, options: ReadOptions) -> tuple[NamedQueries, FactTable]:
    table = read_fact_table(data, options, facts.read_options)
    if not len(table.rows):
        raise TkgcError(f"{table.schema.source} holds no queries")
    rows = standardize_columns(table.rows, options.na_values or facts.read_options.get("na_values"))
    if len(rows.get_columns().keys() & {*SLOTS, "start"}) < 2:
        raise table.schema.create_error("has too few columns for a query")
    errors = np.full(len(rows), "", object)
    if "start" in rows and "end" in rows:
        is_interval = ~cells.is_blank(rows["end"]) & (np.asarray(rows["end"]) != np.asarray(rows["start"]))
        errors[is_interval] = "a query has one time, not an interval"

    entity_names, _ = resolve_entity_names(TableGroup([rows]), table.schema, options, facts)
    columns = {"subject": entity_names[: len(rows)], "object": entity_names[len(rows) :]}
    if options.relation_name is not None:
        columns["relation"] = cells.create_constant(options.relation_name, len(rows))
    elif "relation" in rows:
        columns["relation"] = rows["relation"]
    if "start" in rows:
        columns["time"] = rows["start"]

    slots = np.full((len(rows), len(SLOTS)), UNKNOWN)
    for slot, column in columns.items():
        column = cells.remove_unused_categories(column)
        texts = cells.get_categories(column)
        values, value_errors = (
            _encode_times(facts, texts, options) if slot == "time" else _encode_names(facts, slot, texts)
        )
        slots[:, SLOTS.index(slot)] = values[column.codes]
        errors = np.where(errors == "", value_errors[column.codes], errors)
    _fill_only_relation(facts, slots)
    errors[(errors == "") & ((slots == UNKNOWN).sum(1) > 1)] = _OPEN_SLOT_MESSAGE

    has_error = errors != ""
    if has_error.all():
        rows.reject_rows(has_error, errors[0])
    if has_error.any():
        first_error = f"{rows.get_location(int(has_error.argmax()))}: {errors[has_error.argmax()]}"
        log.warning(f"{has_error.sum():,} of {len(rows):,} queries cannot be answered; see `note`. {first_error}")
    given_texts = {slot: np.asarray(column, object) for slot, column in columns.items() if has_error.any()}
    numbers = np.arange(1, len(rows) + 1)
    return NamedQueries(slots, errors, numbers, given_texts, pd.DataFrame(index=numbers)), table


def _encode_names(facts: Facts, slot: str, texts: pd.Series) -> tuple[IntArray, np.ndarray]:
    """Return the id of each name, or UNKNOWN for an empty cell or a question mark, and the error of each."""
    ids = _find_names(facts, slot, texts.tolist())
    is_blank = texts.isin(["", "?"]).to_numpy()
    kind, known_names = ("relation", facts.relations) if slot == "relation" else ("entity", facts.entities)
    errors = np.full(len(texts), "", object)
    for count, index in enumerate(np.flatnonzero((ids < 0) & ~is_blank)):
        name = texts.iloc[index]
        is_suggested = count < _MAX_SUGGESTED_NAMES
        errors[index] = (
            str(create_unknown_name_error(kind, name, known_names)) if is_suggested else f"unknown {kind} {name!r}"
        )
    return np.where((ids < 0) | is_blank, UNKNOWN, ids), errors


def _encode_times(facts: Facts, texts: pd.Series, options: ReadOptions) -> tuple[IntArray, np.ndarray]:
    """Return each time, or UNKNOWN, and the error of each."""
    errors = np.full(len(texts), "", object)
    while True:
        try:
            return parse_query_times(texts.mask(errors != "", ""), facts, options), errors
        except InvalidTimeError as error:
            if errors[error.index] or (errors != "").sum() == _MAX_INVALID_TIMES:
                return np.full(len(texts), UNKNOWN), np.full(len(texts), str(error), object)
            errors[error.index] = str(error)


def look_up_names(facts: Facts, slot: str, names: Sequence[str]) -> IntArray:
    """Return the ids of `names` in `slot`, or raise an error for the first that is unknown."""
    ids = _find_names(facts, slot, names)
    if (ids < 0).any():
        facts.get_ids("relation" if slot == "relation" else "entity", [names[int(ids.argmin())]])
    return ids


def _find_names(facts: Facts, slot: str, names: Sequence[str]) -> IntArray:
    """Return the ids of `names`, or -1. They may be written as the source wrote them: as ids, or without a type."""
    kind = "relation" if slot == "relation" else "entity"
    ids = facts.find_ids(kind, names)
    if (ids >= 0).all():
        return ids
    source_names = pd.Series(names)
    name_map = get_stored_name_map(facts, kind)
    if name_map is not None:
        source_names = source_names.map(name_map)
    elif kind == "entity" and "entity_types" in facts.read_options:
        source_names = facts.read_options["entity_types"][ENTITY_ROLES.index(slot)] + "/" + source_names
    is_source_name = (ids < 0) & source_names.notna() & (facts.find_ids(kind, source_names) >= 0)
    return facts.find_ids(kind, source_names.where(is_source_name, pd.Series(names)))


def _fill_only_relation(facts: Facts, slots: IntArray) -> None:
    """If `facts` has one relation, give it to the queries that leave it and exactly one other slot open."""
    if len(facts.relations) == 1:
        is_open = slots == UNKNOWN
        slots[is_open[:, RELATION] & (is_open.sum(1) == 2), RELATION] = 0
