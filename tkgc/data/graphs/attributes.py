"""The edge attributes of a user's graph: which of them are read, and how a type column becomes relations."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tkgc.data.graphs.edges import SPLIT_MASKS, Columns, Edges, EdgeType
from tkgc.data.tables.assembly import DEFAULT_RELATION_NAME
from tkgc.data.time.timestamps import Parts
from tkgc.errors import TkgcError
from tkgc.log import log
from tkgc.memory import get_memory_capacity

UNNAMED_RELATION = "_E"  # DGL's name for the edge type of a homogeneous graph
_BYTES_PER_NODE = 200
_TIME_COLUMNS = ("time", "known", *Parts._fields)
_STANDARD_COLUMNS = {"row", *SPLIT_MASKS, *_TIME_COLUMNS, *(f"end_{name}" for name in _TIME_COLUMNS)}
# The other attribute names under which each column is found. DGL's `to_homogeneous` writes `_TYPE`.
_ALIASES = {
    "year": ("edge_year",),
    "time": ("edge_time", "t", "ts", "timestamp", "timestamps"),
    "edge_type": ("edge_type", "etype", "etypes", "_TYPE", "relation", "relation_type", "rel", "rel_type", "type"),
}
READ_ATTRIBUTES = _STANDARD_COLUMNS.union(*_ALIASES.values())


def to_array(values: Any) -> np.ndarray:
    """Return a tensor on any device, an array or a list as a flat NumPy array."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    return np.asarray(values).reshape(-1)


def extract_columns(edge_type: EdgeType, endpoints: Any, attributes: Mapping[str, Any]) -> Columns:
    """Return the validated columns of one edge type, from its (source, target) indices and its attributes."""
    if len(endpoints) != 2:
        raise TkgcError(f"edge type {edge_type}: `edge_index` must have the shape [2, edge_count]")
    columns = {"source": to_array(endpoints[0]), "target": to_array(endpoints[1])}
    columns |= {name: to_array(values) for name, values in attributes.items() if name in _STANDARD_COLUMNS}
    for name, aliases in _ALIASES.items():
        if name in columns or (name == "time" and "year" in columns):
            continue
        candidates = {alias: to_array(attributes[alias]) for alias in aliases if alias in attributes}
        if not candidates:
            continue
        (first_alias, columns[name]), *other_candidates = candidates.items()
        for alias, values in other_candidates:
            if not np.array_equal(values, columns[name]):
                raise TkgcError(
                    f"edge type {edge_type}: both `{first_alias}` and `{alias}` could be `{name}`; keep one"
                )
    for name, values in columns.items():
        if values.shape != columns["source"].shape or not _has_valid_values(name, values):
            raise TkgcError(f"edge type {edge_type}: `{name}` must hold one whole number for each edge")
    return columns


def _has_valid_values(name: str, values: np.ndarray) -> bool:
    if values.dtype.kind == "f":
        is_in_range = np.abs(values) < 2.0**63  # false for NaN
        # Whether a time may have a fraction depends on its unit, which is checked when it is parsed.
        return bool(is_in_range.all() and (name in ("time", "end_time") or (values % 1 == 0).all()))
    return values.dtype.kind in ("biuU" if name == "edge_type" else "biu")


def create_node_names(node_type: str, node_count: int) -> list[str]:
    """Return the names of unnamed nodes, which are their indices."""
    if node_count * _BYTES_PER_NODE > get_memory_capacity():
        raise TkgcError(f"the graph has {node_count:,} {node_type} nodes, too many for memory; number them from 0")
    return [str(index) for index in range(node_count)]


def split_by_type_column(graph: Edges) -> Edges:
    """Return `graph` with a relation for each value of its `edge_type` columns.

    A named relation whose edges all have one value keeps its name. Otherwise the new relation is named by the value,
    after `relation/` if the graph has several relations.
    """
    values_by_relation: dict[str, set[Any]] = defaultdict(set)
    for (_, relation, _), columns in graph.edges.items():
        if "edge_type" in columns:
            values_by_relation[relation].update(pd.unique(columns["edge_type"]).tolist())
    if UNNAMED_RELATION not in values_by_relation and all(len(values) < 2 for values in values_by_relation.values()):
        return graph

    has_several_relations = len({relation for _, relation, _ in graph.edges}) > 1
    edges: dict[EdgeType, Columns] = {}
    relation_ids = {}
    for (source_type, relation, target_type), columns in graph.edges.items():
        is_uniform = len(values_by_relation[relation]) < 2 and relation != UNNAMED_RELATION
        if "edge_type" not in columns or is_uniform:
            edges[source_type, relation, target_type] = columns
            continue
        types = columns["edge_type"]
        types = types if types.dtype.kind == "U" else types.astype(np.int64)
        if len(graph.edges) == 1:
            columns = {"row": np.arange(len(types))} | columns  # the facts keep the order of the edges
        for value, rows in pd.Series(types).groupby(types).indices.items():
            name = f"{relation}/{value}" if has_several_relations else str(value)
            if has_several_relations and (source_type, name, target_type) in graph.edges:
                raise TkgcError(f"type {value} of relation {relation!r} would merge with relation {name!r}; rename one")
            edges[source_type, name, target_type] = {key: values[rows] for key, values in columns.items()}
            if name.isdecimal():
                relation_ids[name] = int(name)
    return replace(graph, edges=edges, relation_ids=relation_ids)


def name_relations(graph: Edges, relation_name: str | None) -> Edges:
    """Return `graph` with its only relation called `relation_name`. An unnamed relation gets the default name."""
    relations = {relation for _, relation, _ in graph.edges}
    if relation_name is None:
        if relations != {UNNAMED_RELATION}:
            return graph
        relation_name = DEFAULT_RELATION_NAME
        log.info(f"the graph has no `edge_type`, so all facts have one relation, {relation_name!r}")
    elif len(relations) > 1:
        raise TkgcError(f"relation_name needs a graph with one relation, and this one has {len(relations)}")
    edges = {(source, relation_name, target): columns for (source, _, target), columns in graph.edges.items()}
    return replace(graph, edges=edges, relation_ids={})
