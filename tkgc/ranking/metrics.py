"""Ranks, and the metrics that summarize them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from tkgc.data.facts import Facts
from tkgc.data.time import timestamps
from tkgc.data.time.timestamps import UNKNOWN, IntArray
from tkgc.errors import TkgcError, require_choice
from tkgc.models.inputs import Queries

HITS = (1, 3, 10)
SIDES = ("object", "subject", "relation", "time")
GROUPINGS = ("relation", "time", "side", "subject", "object", "month", "year")


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The rank of each query, and how it was obtained. `tkgc.evaluate` returns it.

    Attributes:
        rank: [queries]. The filtered rank of each query's answer.
        facts: The fact behind each query.
        encoded_queries: The `Queries` that the model was given.
        sides: [queries]. The open slot of each query, as an index into ("object", "subject", "relation", "time").
        source_rows: [queries]. The position of each query's fact in the data, counted from 0.
        unseen_times: The number of queries at a step for which an embedding model used the nearest trained one.
        fingerprint: The fingerprint of the data.
        time_metrics: With `target="time"`: `accuracy` and `mae` for points, or `aeiou` and `iou` for intervals.
    """

    rank: NDArray[np.float64]
    facts: Facts
    encoded_queries: Queries
    sides: IntArray
    source_rows: IntArray
    split: str
    filter: str
    ties: str
    protocol: str
    history: str
    target: str
    fingerprint: str
    unseen_times: int
    seconds: float
    predict_top: Callable[[], tuple[ArrayLike, ArrayLike]]
    time_metrics: dict[str, float] = field(default_factory=dict)

    @property
    def queries(self) -> int:
        """The number of queries."""
        return len(self.rank)

    @property
    def mrr(self) -> float:
        """The mean reciprocal rank."""
        return float((1 / self.rank).mean())

    @property
    def mean_rank(self) -> float:
        """The mean rank."""
        return float(self.rank.mean())

    def hits(self, k: int) -> float:
        """Return the fraction of queries whose rank is at most `k`."""
        return float((self.rank <= k).mean())

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """A row for each query: its fact, `side` and `rank`, the top `prediction` with its `score`, and the `row`.

        The prediction is the best candidate that the filter leaves. The queries are scored again on first use.
        """
        prediction, score = self.predict_top()
        frame = self.to_frame().assign(prediction=prediction, score=score, row=self.source_rows)
        for column, times in (("time", self.facts.start), ("end", self.facts.end)):
            if column in frame and not self.facts.calendar:
                frame[column] = pd.arrays.IntegerArray(times, times == UNKNOWN)
        return frame

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each query with its fact, `side` and `rank` only. Nothing is scored again."""
        side = pd.Categorical.from_codes(self.sides, SIDES).remove_unused_categories()
        return self.facts.to_frame().drop(columns="split").assign(side=side, rank=self.rank)

    def by(self, grouping: str) -> pd.DataFrame:
        """Return the metrics of each relation, time, side, subject, object, month or year.

        Weighted by `queries`, the groups average to the whole.
        """
        require_choice("grouping", grouping, GROUPINGS)
        keys = self._truncate_times(grouping) if grouping in ("month", "year") else self.to_frame()[grouping]
        hits = {f"hits@{k}": self.rank <= k for k in HITS}
        groups = pd.DataFrame({"mrr": 1 / self.rank, **hits, "mean_rank": self.rank}).groupby(keys, observed=True)
        return groups.mean().assign(queries=groups.size()).reset_index()

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics and the method, as `metrics.json` stores them."""
        method = ("queries", "split", "filter", "ties", "protocol", "history", "target", "unseen_times", "seconds")
        return {
            "mrr": self.mrr,
            **{f"hits@{k}": self.hits(k) for k in HITS},
            "mean_rank": self.mean_rank,
            **self.time_metrics,
            **{name: getattr(self, name) for name in method},
        }

    def __repr__(self) -> str:
        return f"Evaluation({', '.join(f'{name}={value!r}' for name, value in self.to_dict().items())})"

    def _truncate_times(self, unit: str) -> pd.Series:
        if not self.facts.calendar:
            raise TkgcError(f"grouping by {unit} needs dates; give the steps an origin and a unit")
        parts = timestamps.unpack(self.facts.start)
        times = timestamps.pack(parts.year, parts.month if unit == "month" else 0)
        return pd.Series(
            timestamps.format_times(np.where(self.facts.start == UNKNOWN, UNKNOWN, times), True), name=unit
        )


def interval_iou(predicted: ArrayLike, true: ArrayLike) -> NDArray[np.float64]:
    """Return the intersection over union of intervals [..., (first, last)] of whole steps, both ends included."""
    intersection, hull = _measure_overlap(predicted, true)
    return np.maximum(intersection, 0) / hull


def interval_aeiou(predicted: ArrayLike, true: ArrayLike) -> NDArray[np.float64]:
    """Return TimePlex's affinity-enhanced IOU, in which disjoint intervals score 1 / the length of their hull."""
    intersection, hull = _measure_overlap(predicted, true)
    return np.maximum(intersection, 1) / hull


def _measure_overlap(predicted: ArrayLike, true: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    first, last = np.moveaxis(np.asarray(predicted), -1, 0)
    true_first, true_last = np.moveaxis(np.asarray(true), -1, 0)
    intersection = np.minimum(last, true_last) - np.maximum(first, true_first) + 1
    hull = np.maximum(last, true_last) - np.minimum(first, true_first) + 1
    return intersection, hull
