"""What a model is given: the training graph when it is built, and batches of queries when it scores."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from tkgc.data.time.timeline import UNDATED, Timeline

UNDATED_STEP = -UNDATED // 2
"""The step of an undated query or edge. It precedes every other step, so a forecast may read undated facts."""


def move_undated_first(steps: Tensor) -> Tensor:
    """Replace the timeline's marker for undated facts with `UNDATED_STEP`."""
    return steps.where(steps != UNDATED, UNDATED_STEP)


@dataclass(frozen=True)
class TrainingGraph:
    """The first argument of every model's constructor: sizes, names, times and the training facts.

    Attributes:
        entities: The number of entities.
        relations: The number of relations, reciprocals included: `r + relations // 2` is `r` reversed.
        steps: [times]. The position of each time id on the timeline, gaps kept.
        dates: [times, 3]. Year, month and day of each time id; 0 where the granularity has none.
        facts: [2 * facts, 5]. Subject, relation, object, first and last time id; the facts, then their reciprocals.
        forecasts: Whether queries are later than the facts that they may see.
        horizon: In a multi-step forecast, the number of steps that validation covers without new facts; otherwise 1.
        entity_names: The name of each entity id.
        relation_names: The name of each relation id, without reciprocals.
        timeline: The mapping between steps and times.
    """

    entities: int
    relations: int
    steps: Tensor
    dates: Tensor
    facts: Tensor
    forecasts: bool
    horizon: int
    entity_names: list[str] = field(repr=False)
    relation_names: list[str] = field(repr=False)
    timeline: Timeline = field(repr=False)

    @property
    def times(self) -> int:
        """The number of time ids: one for each step that training saw."""
        return len(self.steps)

    @property
    def elapsed(self) -> Tensor:
        """[times]. Steps since the first time, as floats. Undated facts come one step after the last."""
        is_dated = self.steps != UNDATED
        steps = self.steps.where(is_dated, self.steps[is_dated].max() + 1)
        return (steps - self.steps[0]).float()


@dataclass(frozen=True)
class Queries:
    """A batch of B queries (subject, relation, ?, time). It supports `len`, indexing and `to(device)`.

    Attributes:
        subject: [B]. Entity ids.
        relation: [B]. Relation ids, reciprocals included.
        time: [B]. Time ids, for embedding tables. A step that training never saw takes the nearest id.
        end: [B]. The time id of each interval's end, or None for queries at a point in time.
        step: [B]. The step that was asked about, on the same clock as `graph.steps` and the edges' `step`.
        end_step: [B]. The step of each interval's end, or None.
    """

    subject: Tensor
    relation: Tensor
    time: Tensor
    end: Tensor | None = None
    step: Tensor = None  # type: ignore[assignment]  # set in every batch that the library makes
    end_step: Tensor | None = None

    def __len__(self) -> int:
        return len(self.subject)

    def __getitem__(self, rows: slice | Tensor) -> "Queries":
        return self._map_columns(lambda column: column[rows])

    def to(self, device: torch.device | str) -> "Queries":
        """Return the queries on `device`."""
        return self._map_columns(lambda column: column.to(device))

    def split_endpoints(self) -> list["Queries"]:
        """Return point queries at the start and, for intervals, at the end."""
        if self.end is None:
            return [self]
        at_start = replace(self, end=None, end_step=None)
        return [at_start, replace(at_start, time=self.end, step=self.end_step)]  # type: ignore[arg-type]

    def with_steps(self, steps: Tensor) -> "Queries":
        """Return the queries with `step` and `end_step` looked up in `steps` [times], unless they are set."""
        if self.step is not None:
            return self
        return replace(self, step=steps[self.time], end_step=None if self.end is None else steps[self.end])

    def _map_columns(self, function: Callable[[Tensor], Tensor]) -> "Queries":
        return Queries(**{name: function(column) for name, column in vars(self).items() if column is not None})
