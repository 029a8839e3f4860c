"""Facts as the typed nodes and edges of a heterogeneous graph, in NumPy arrays."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tkgc.data.facts import Facts, Schema
from tkgc.data.time import timestamps
from tkgc.data.time.timeline import Granularity, Timeline
from tkgc.data.time.timestamps import UNKNOWN, BoolArray, IntArray

DEFAULT_NODE_TYPE = "entity"
SPLIT_MASKS = ("train_mask", "val_mask", "test_mask")
_DATE_COLUMNS = ("year", "month", "day")
_BIN_SIZE = 100

EdgeType = tuple[str, str, str]
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Edges:
    """A graph that belongs to no backend.

    Attributes:
        nodes: The node names of each node type.
        edges: The columns of each edge type: `source`, `target` and any others, each of shape [edge_count].
        node_ids: By node type, the id that the data source gave to each node, where that is not its index.
        relation_ids: By relation name, an id that sets the order of relations. Without one, `edges` sets the order.
    """

    nodes: dict[str, list[str]]
    edges: dict[EdgeType, Columns]
    node_ids: dict[str, IntArray] = field(default_factory=dict)
    relation_ids: dict[str, int] = field(default_factory=dict)


class EdgeLayout:
    """Groups facts by edge type once, so that every selection is cheap and has the same `time` and `row` values.

    Args:
        facts: The facts, one for each edge.
        granularity: The length of a step of `time`, which counts from the first date. Integer times are kept.
        timeline: If given, `time` is this timeline's step, unshifted, and `granularity` is not used.
    """

    def __init__(self, facts: Facts, granularity: Granularity = "auto", *, timeline: Timeline | None = None) -> None:
        self.facts = facts
        self.timeline = timeline or Timeline.fit(facts.known_times, facts.calendar, granularity, bin_size=_BIN_SIZE)
        self._has_given_timeline = timeline is not None

        schema = facts.schema or _create_default_schema(facts)
        node_counts = np.array(list(schema.node_counts.values()))
        node_offsets = node_counts.cumsum() - node_counts
        node_type_codes = np.repeat(np.arange(len(node_counts)), node_counts)  # [entity_count]
        self._node_indices = np.arange(len(node_type_codes)) - node_offsets[node_type_codes]
        self._rows_by_edge_type = _group_rows_by_edge_type(facts, schema, node_type_codes)

        self._node_names: dict[str, list[str]] = {}
        self._node_ids: dict[str, IntArray] = {}
        entity_ids = facts.get_source_ids("entity")
        has_own_ids = not np.array_equal(entity_ids, np.arange(len(entity_ids)))
        for node_type, offset, count in zip(schema.node_counts, node_offsets, node_counts, strict=True):
            prefix = f"{node_type}/" if len(node_counts) > 1 else ""
            entities = slice(offset, offset + count)
            self._node_names[node_type] = [name.removeprefix(prefix) for name in facts.entities[entities]]
            if has_own_ids:
                self._node_ids[node_type] = entity_ids[entities]
        self._relation_ids = dict(zip(facts.relations, facts.get_source_ids("relation").tolist(), strict=True))

        self._time_tables = [self._create_time_table(facts.start, prefix="")]
        if facts.has_intervals:
            self._time_tables.append(self._create_time_table(facts.end, prefix="end_"))

    def select(self, mask: BoolArray | None = None) -> Edges:
        """Return all nodes and edge types, with the edges of the facts where `mask` [fact_count] is true."""
        edges = {
            edge_type: self._gather_columns(rows if mask is None else rows[mask[rows]])
            for edge_type, rows in self._rows_by_edge_type.items()
        }
        return Edges(self._node_names, edges, self._node_ids, self._relation_ids)

    def _gather_columns(self, rows: IntArray) -> Columns:
        columns: Columns = {
            "source": self._node_indices[self.facts.subject[rows]],
            "target": self._node_indices[self.facts.object[rows]],
            "row": rows,
        }
        for time_codes, table in self._time_tables:
            selected_codes = time_codes[rows]
            columns |= {name: values[selected_codes] for name, values in table.items()}
        splits = self.facts.split[rows]
        return columns | {name: splits == code for code, name in enumerate(SPLIT_MASKS)}

    def _create_time_table(self, times: IntArray, prefix: str) -> tuple[IntArray, Columns]:
        """Return each fact's index into the distinct `times`, and the time columns of those distinct times."""
        time_codes, distinct_times = pd.factorize(times)
        is_known = distinct_times != UNKNOWN
        table: Columns = {"time": np.where(is_known, self._compute_steps(distinct_times), -1)}
        if self.facts.calendar:
            parts = timestamps.unpack(distinct_times)._asdict()
            table |= {name: values for name, values in parts.items() if name in _DATE_COLUMNS or values.any()}
        if not is_known.all():
            table["known"] = is_known
        return time_codes, {prefix + name: values for name, values in table.items()}

    def _compute_steps(self, times: IntArray) -> IntArray:
        if self._has_given_timeline:
            return self.timeline.to_steps(times)
        if not self.facts.calendar:
            return times
        first_step = self.timeline.to_steps(self.facts.known_times.min(keepdims=True))
        return self.timeline.to_steps(times) - first_step


def _create_default_schema(facts: Facts) -> Schema:
    edge_types = [(DEFAULT_NODE_TYPE, name, DEFAULT_NODE_TYPE) for name in facts.relations]
    return Schema({DEFAULT_NODE_TYPE: len(facts.entities)}, edge_types)


def _group_rows_by_edge_type(facts: Facts, schema: Schema, node_type_codes: IntArray) -> dict[EdgeType, IntArray]:
    """Return the rows of the facts of each edge type, in ascending order."""
    node_type_index = {name: index for index, name in enumerate(schema.node_counts)}
    relation_index = {name: index for index, name in enumerate(facts.relations)}

    def encode_edge_type(
        source_type: IntArray | int, relation: IntArray | int, target_type: IntArray | int
    ) -> IntArray:
        return np.asarray((source_type * len(relation_index) + relation) * len(node_type_index) + target_type)

    schema_keys = [
        int(encode_edge_type(node_type_index[source], relation_index[relation], node_type_index[target]))
        for source, relation, target in schema.edge_types
    ]
    fact_keys = encode_edge_type(node_type_codes[facts.subject], facts.relation, node_type_codes[facts.object])
    edge_type_codes = pd.Index(schema_keys).get_indexer(fact_keys)  # [fact_count]
    edge_counts = np.bincount(edge_type_codes, minlength=len(schema_keys))
    # NumPy's stable sort is a radix sort for integers of 16 bits or fewer.
    sorted_rows = edge_type_codes.astype(np.min_scalar_type(len(schema_keys))).argsort(kind="stable")
    return dict(zip(schema.edge_types, np.split(sorted_rows, edge_counts.cumsum()[:-1]), strict=True))
