"""The facts that a graph model may see, as PyG or DGL graphs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tkgc.backends import import_pyg
from tkgc.data.facts import TRAIN, Facts
from tkgc.data.graphs.conversion import to_graph
from tkgc.data.graphs.edges import EdgeLayout
from tkgc.data.time.timeline import UNDATED, Timeline
from tkgc.models.inputs import UNDATED_STEP
from tkgc.models.ops.fact_index import FactIndex
from tkgc.models.ops.indexing import expand_ranges


@dataclass(eq=False)
class FactStore:
    """Every fact that a graph model may read for some query, indexed on first use.

    Attributes:
        columns: Subject, relation, object, first step and last step of the facts, then of their reciprocals.
    """

    columns: Sequence[Tensor]
    entity_names: list[str]
    relation_names: list[str]
    timeline: Timeline
    past_only: bool
    _indices: dict[torch.device, FactIndex] = field(default_factory=dict, init=False)
    _edge_columns: dict[torch.device, dict[str, Tensor]] = field(default_factory=dict, init=False)

    def get_index(self, device: torch.device) -> FactIndex:
        """Return the index of the facts on `device`."""
        if device not in self._indices:
            columns = [column.to(device) for column in self.columns]
            index = FactIndex(columns, len(self.entity_names), 2 * len(self.relation_names), self.past_only)
            self._indices[device] = index
        return self._indices[device]

    def get_edge_columns(self, device: torch.device) -> dict[str, Tensor]:
        """Return the attributes of all edges in order of time, so that a range of steps is a slice."""
        if device not in self._edge_columns:
            index = self.get_index(device)
            self._edge_columns[device] = self.gather_edge_columns(index, index.time_order)
        return self._edge_columns[device]

    def gather_edge_columns(self, index: FactIndex, facts: Tensor) -> dict[str, Tensor]:
        """Return the edge attributes of `facts`, which are ids of `index`."""
        year, month, day = self._step_dates.to(facts.device)[:, index.time_keys[facts] // 2]
        columns = {
            "edge_index": torch.stack([index.subject[facts], index.object[facts]]),
            "edge_type": index.relation[facts],
            "step": index.first_step[facts],
            "year": year,
            "month": month,
            "day": day,
        }
        return columns | ({"end_step": index.last_step[facts]} if index.has_intervals else {})

    @cached_property
    def _step_dates(self) -> Tensor:
        steps = next(iter(self._indices.values())).steps
        return torch.from_numpy(self.timeline.to_dates(_to_timeline_steps(steps))).T


class GraphHistory:
    """The facts that a batch of queries may see. The library builds it and passes it to `encode_history`.

    In a forecast these are the facts that began before the batch's step. In completion they are the training facts.
    While training, the facts that answer the batch are left out, with their reciprocals.

    Attributes:
        step: The step that is being forecast, or None in completion.
    """

    def __init__(
        self, store: FactStore, device: torch.device, step: int | None = None, hidden_facts: Tensor | None = None
    ) -> None:
        self.step = step
        self._store = store
        self._device = device
        self._index = store.get_index(device)
        self._hidden_facts = hidden_facts if hidden_facts is not None and len(hidden_facts) else None

    def get_edges(self, start_step: int | None = None, end_step: int | None = None) -> Any:
        """Return the visible facts that began in `[start_step, end_step)` as one PyG `Data`, in order of time.

        It has `edge_index` [2, E] from subject to object; `edge_type`, `step`, `year`, `month` and `day` [E]; and
        `end_step` [E] where the data has intervals. Reciprocals are included. Tensors are on the model's device.
        """
        return self._to_data(self._select_columns(start_step, end_step))

    def get_snapshots(self, count: int) -> list[Any]:
        """Return a graph, as `get_edges` gives, for each of the last `count` steps at which a visible fact began.

        The oldest comes first, and there are fewer where the history is shorter. An interval is in each snapshot
        at which it holds.
        """
        stop = self._count_steps_before(self.step)
        steps = [step for step in self._index.steps[max(stop - count, 0) : stop].tolist() if step != UNDATED_STEP]
        snapshots = []
        for step in steps:
            columns = self._select_columns(step - self._index.max_duration, step + 1)
            if self._index.has_intervals:
                columns = _filter_columns(columns, columns["end_step"] >= step)
            snapshots.append(self._to_data(columns))
        return snapshots

    def find_edges(self, subject: Tensor, relation: Tensor) -> Any:
        """Return the visible facts of each pair of `subject` [B] and `relation` [B], without a pass over all facts.

        The result is a graph as `get_edges` gives, with `query` [E]: the index of the pair that each edge belongs to.
        """
        index = self._index
        sorted_index = index.get_sorted_index("subject_relation")
        time_keys = index.to_time_keys(torch.full_like(subject, self.step or 0))
        bounds = sorted_index.find_bounds(index.compute_keys("subject_relation", subject, relation), time_keys)
        stop = bounds.stop if self.step is None else bounds.now
        positions, query = expand_ranges(bounds.start, stop - bounds.start)
        facts = sorted_index.get_facts(positions)
        columns = self._store.gather_edge_columns(index, facts) | {"query": query}
        return self._to_data(self._apply_visibility(columns, facts))

    def get_hetero_graph(self, backend: str = "pyg") -> Any:
        """Return the visible facts as `tkgc.load` would: a PyG `HeteroData` or, for `"dgl"`, a `DGLGraph`.

        It has one node type, `entity`, and an edge type for each relation, without reciprocals. An edge's `time` is
        its step. It is rebuilt from all visible facts at each call, so `get_edges` is faster.
        """
        store = self._store
        columns = self._select_columns(None, None)
        columns = _filter_columns(columns, columns["edge_type"] < len(store.relation_names))
        subject, object_ = columns["edge_index"].cpu().numpy()
        start = store.timeline.to_times(_to_timeline_steps(columns["step"]))
        end = store.timeline.to_times(_to_timeline_steps(columns.get("end_step", columns["step"])))
        relation = columns["edge_type"].cpu().numpy()
        split = np.full(len(subject), TRAIN, np.int8)
        is_calendar = store.timeline.unit != "step"
        facts = Facts(
            store.entity_names, store.relation_names, subject, relation, object_, start, end, split, is_calendar
        )
        graph = to_graph(EdgeLayout(facts, timeline=store.timeline).select(), backend)
        return graph.to(self._device)

    def _count_steps_before(self, step: int | None) -> int:
        steps = self._index.steps
        return len(steps) if step is None else int(torch.searchsorted(steps, int(step)))

    def _select_columns(self, start_step: int | None, end_step: int | None) -> dict[str, Tensor]:
        first = 0 if start_step is None else self._count_steps_before(start_step)
        last = min(self._count_steps_before(end_step), self._count_steps_before(self.step))
        rows = slice(*self._index.step_starts[[first, max(first, last)]].tolist())
        columns = {name: column[..., rows] for name, column in self._store.get_edge_columns(self._device).items()}
        return self._apply_visibility(columns, self._index.time_order[rows])

    def _apply_visibility(self, columns: dict[str, Tensor], facts: Tensor) -> dict[str, Tensor]:
        if self.step is not None and "end_step" in columns:
            columns["end_step"] = columns["end_step"].clamp_max(self.step - 1)
        if self._hidden_facts is None:
            return columns
        is_visible = torch.ones(len(self._index), dtype=torch.bool, device=self._device)
        is_visible[self._hidden_facts] = False
        return _filter_columns(columns, is_visible[facts])

    def _to_data(self, columns: dict[str, Tensor]) -> Any:
        return import_pyg().data.Data(num_nodes=self._index.entity_count, **columns)


def _filter_columns(columns: dict[str, Tensor], mask: Tensor) -> dict[str, Tensor]:
    rows = mask.nonzero()[:, 0]
    return {name: column.index_select(-1, rows) for name, column in columns.items()}


def _to_timeline_steps(steps: Tensor) -> np.ndarray:
    return steps.where(steps != UNDATED_STEP, UNDATED).cpu().numpy()
