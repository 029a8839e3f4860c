"""The one table of facts that every file, frame and graph converts to and from."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tkgc.data.tables import cells
from tkgc.data.time import timestamps
from tkgc.data.time.timestamps import UNKNOWN, BoolArray, IntArray
from tkgc.errors import create_unknown_name_error, require_choice

SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST = range(3)
UNSPLIT = -1
COLUMNS = ("subject", "relation", "object", "start", "end", "split")


@dataclass(frozen=True)
class Schema:
    """The types of a user's heterogeneous graph. The entities of one type have consecutive ids."""

    node_counts: dict[str, int]
    edge_types: list[tuple[str, str, str]]


@dataclass(frozen=True, eq=False, repr=False)
class Facts:
    """A dataset: integer columns with one row for each fact, and the names that they index.

    A point in time has `start == end`. An open end, or both ends of an undated fact, is UNKNOWN.

    Args:
        entities: The entity names, by id.
        relations: The relation names, by id.
        subject: Entity ids, [facts].
        relation: Relation ids, [facts].
        object: Entity ids, [facts].
        start: Start times, [facts].
        end: End times, [facts].
        split: 0 for train, 1 for valid and 2 for test, [facts].
        calendar: Whether the times are packed dates. Otherwise they are the source's own integers.
        name: The dataset's name.
        schema: The node and edge types, if the source is a heterogeneous graph.
        impossible_dates: How many dates were impossible, and kept only their year.
        incomplete_rows: How many rows were skipped because `na_values` left them without an entity or a relation.
    """

    entities: list[str]
    relations: list[str]
    subject: IntArray
    relation: IntArray
    object: IntArray
    start: IntArray
    end: IntArray
    split: NDArray[np.int8]
    calendar: bool = True
    name: str = "data"
    schema: Schema | None = None
    impossible_dates: int = 0
    incomplete_rows: int = 0
    read_options: dict[str, Any] = field(default_factory=dict)
    """How the source was read, as JSON values. A run stores them, and reads later queries and facts the same way."""
    source_ids: dict[str, IntArray] = field(default_factory=dict)
    """For "entity" and "relation": the id that the source gave to each name. `convert` writes these ids back."""
    source_description: list[str] = field(default_factory=list)
    """Lines that show the resolved schema, the ignored columns and the first fact as it was read."""

    def __len__(self) -> int:
        return len(self.subject)

    def __repr__(self) -> str:
        return f"Facts({self.name!r}: {len(self.entities)} entities, {len(self.relations)} relations, {self.sizes})"

    @property
    def sizes(self) -> dict[str, int]:
        """The number of facts in each split."""
        return {name: int((self.split == code).sum()) for code, name in enumerate(SPLITS)}

    @cached_property
    def has_intervals(self) -> bool:
        return bool((self.start != self.end).any())

    @property
    def is_reversed(self) -> BoolArray:
        """Whether each interval ends before it starts. An end of `1952` is not before a start of `1952-06`."""
        return self.get_upper_bounds(self.end) < self.start

    def overlaps_window(self, since: IntArray, until: IntArray) -> BoolArray:
        """Whether each fact holds at some time in the window, both ends included. An unknown end is unbounded."""
        return (self.get_upper_bounds(self.end) >= since) & (self.start <= self.get_upper_bounds(until))

    def get_upper_bounds(self, times: IntArray) -> IntArray:
        """Return a bound above every moment that each of `times` may stand for. An unknown time is unbounded."""
        bounds = timestamps.compute_upper_bounds(times) if self.calendar else times
        return np.where(times == UNKNOWN, np.iinfo(np.int64).max, bounds)

    @property
    def known_times(self) -> IntArray:
        """Every start and end that is known, repeats included."""
        times = np.concatenate([self.start, self.end])
        return times[times != UNKNOWN]

    def take(self, rows: IntArray | BoolArray | slice) -> "Facts":
        """Return the facts at `rows`, with the same vocabulary."""
        return replace(self, **{column: getattr(self, column)[rows] for column in COLUMNS})

    def get_split(self, split: str) -> "Facts":
        """Return the facts of `train`, `valid` or `test`."""
        require_choice("split", split, SPLITS)
        return self.take(self.split == SPLITS.index(split))

    def get_ids(self, kind: str, names: Iterable[Any]) -> IntArray:
        """Return the ids of the names of one `kind`: "entity" or "relation". An unknown name raises an error."""
        texts = [str(name) for name in names]
        ids = self.find_ids(kind, texts)
        if (ids < 0).any():
            raise create_unknown_name_error(kind, texts[ids.argmin()], list(self._indexes[kind]))
        return ids

    def find_ids(self, kind: str, names: Iterable[Any]) -> IntArray:
        """As `get_ids`, with -1 for an unknown name."""
        index = self._indexes[kind]
        texts = [str(name) for name in names]
        ids = index.get_indexer(texts)
        if (ids >= 0).all():
            return ids
        normalized_ids = pd.Series(range(len(index)), cells.normalize_names(index))
        normalized_ids = normalized_ids[~normalized_ids.index.duplicated()]
        return np.where(ids < 0, normalized_ids.reindex(cells.normalize_names(texts), fill_value=-1), ids)

    @cached_property
    def _indexes(self) -> dict[str, pd.Index]:
        return {"entity": pd.Index(self.entities, dtype=object), "relation": pd.Index(self.relations, dtype=object)}

    def get_source_ids(self, kind: str) -> IntArray:
        """Return the id that the source's name map gave to each "entity" or "relation", or else its index."""
        name_count = len(self.entities if kind == "entity" else self.relations)
        ids = self.source_ids.get(kind)
        # Names that were added after reading have no id in the source.
        return ids if ids is not None and len(ids) == name_count else np.arange(name_count)

    def get_names(self, kind: str, ids: IntArray) -> pd.Categorical:
        """Return the names of the ids of one `kind`: "entity" or "relation"."""
        return pd.Categorical.from_codes(ids, self._indexes[kind])

    def to_frame(self) -> pd.DataFrame:
        """Return names and ISO dates: subject, relation, object, time, `end` where there are intervals, and split."""
        columns = {
            "subject": self.get_names("entity", self.subject),
            "relation": self.get_names("relation", self.relation),
            "object": self.get_names("entity", self.object),
            "time": timestamps.format_times(self.start, self.calendar),
        }
        if self.has_intervals:
            columns["end"] = timestamps.format_times(self.end, self.calendar)
        return pd.DataFrame({**columns, "split": pd.Categorical.from_codes(self.split, SPLITS)})

    def compute_hashes(self, seed: int = 0) -> NDArray[np.uint64]:
        """Return a hash of each named fact, which does not depend on ids or on the order of the rows."""
        entity_hashes = pd.util.hash_array(cells.normalize_names(self.entities).to_numpy())
        relation_hashes = pd.util.hash_array(cells.normalize_names(self.relations).to_numpy())
        hashes = entity_hashes[self.subject] + np.uint64(seed)
        for column in (relation_hashes[self.relation], entity_hashes[self.object], self.start, self.end):
            hashes = pd.util.hash_array(hashes) + column.view(np.uint64)
        return pd.util.hash_array(hashes)

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the named facts and their splits, whatever the order of rows or the file's spelling."""
        rows = np.sort(self.compute_hashes() + self.split.astype(np.uint64))
        return hashlib.sha256(rows.astype("<u8").tobytes()).hexdigest()[:16]
