"""From the nodes and edges of a graph to facts."""

from dataclasses import replace
from itertools import accumulate, count

import numpy as np
import pandas as pd

from tkgc.data.facts import UNSPLIT, Facts, Schema
from tkgc.data.graphs.attributes import name_relations, split_by_type_column
from tkgc.data.graphs.edges import DEFAULT_NODE_TYPE, SPLIT_MASKS, Columns, Edges, EdgeType
from tkgc.data.options import ReadOptions
from tkgc.data.time import timestamps
from tkgc.data.time.numbers import UNIX_EPOCH, convert_offsets, find_unix_unit
from tkgc.data.time.timestamps import UNKNOWN, IntArray, Parts
from tkgc.errors import TkgcError

_LAST_ROW = np.iinfo(np.int64).max


def to_facts(graph: Edges, options: ReadOptions) -> Facts:
    """Return a fact for each edge, in the order of the `row` column where there is one."""
    options = _infer_time_unit(graph, options)
    graph = name_relations(split_by_type_column(graph), options.relation_name)
    node_counts = {node_type: len(names) for node_type, names in graph.nodes.items()}
    node_offsets = dict(zip(node_counts, accumulate(node_counts.values(), initial=0), strict=False))
    relation_ids = _assign_relation_ids(graph)
    relation_index = {name: index for index, name in enumerate(relation_ids)}

    edges = {edge_type: columns for edge_type, columns in graph.edges.items() if len(columns["source"])}
    column_names = {name for columns in edges.values() for name in columns}
    if not column_names & {"year", "time"}:
        raise TkgcError("the graph has no edges with a `year` or an integer `time`")
    has_dates = "year" in column_names
    has_masks = not column_names.isdisjoint(SPLIT_MASKS)

    blocks = []
    for edge_type, columns in edges.items():
        source_type, relation, target_type = edge_type
        _check_node_indices(edge_type, columns, node_counts)
        edge_count = len(columns["source"])
        start = _extract_times(edge_type, columns, "", has_dates, options.unit)
        has_end = ("end_year" if has_dates else "end_time") in columns
        block = {
            "subject": columns["source"].astype(np.int64) + node_offsets[source_type],
            "relation": np.full(edge_count, relation_index[relation]),
            "object": columns["target"].astype(np.int64) + node_offsets[target_type],
            "start": start,
            "end": _extract_times(edge_type, columns, "end_", has_dates, options.unit) if has_end else start,
            "split": _extract_splits(edge_type, columns) if has_masks else np.full(edge_count, UNSPLIT),
            "row": columns.get("row", np.full(edge_count, _LAST_ROW)).astype(np.int64),
        }
        blocks.append(block)
    row_order = np.concatenate([block.pop("row") for block in blocks]).argsort(kind="stable")
    table = {name: np.concatenate([block[name] for block in blocks])[row_order] for name in blocks[0]}

    calendar = has_dates
    if not has_dates:
        for times in (table["start"], table["end"]):
            is_known = times != UNKNOWN
            times[is_known], calendar = convert_offsets(times[is_known], options)

    source_ids = {"relation": np.array(list(relation_ids.values()))}
    if graph.node_ids.keys() == graph.nodes.keys():
        entity_ids = np.concatenate([graph.node_ids[node_type] for node_type in graph.nodes])
        if pd.Index(entity_ids).is_unique:
            source_ids["entity"] = entity_ids
    return Facts(
        entities=_list_entity_names(graph),
        relations=list(relation_ids),
        subject=table["subject"],
        relation=table["relation"],
        object=table["object"],
        start=table["start"],
        end=table["end"],
        split=table["split"].astype(np.int8),
        calendar=calendar,
        name="graph",
        schema=None if list(node_counts) == [DEFAULT_NODE_TYPE] else Schema(node_counts, list(graph.edges)),
        read_options=options.select("origin", "unit"),
        source_ids=source_ids,
    )


def _infer_time_unit(graph: Edges, options: ReadOptions) -> ReadOptions:
    """Return `options`, with an origin and a unit if the graph's `time` is a Unix time."""
    stores = graph.edges.values()
    # A graph with `row` is one of ours, in which a `time` without a `year` is always a step.
    if options.unit is not None or any("year" in columns or "row" in columns for columns in stores):
        return options
    times = [columns["time"] for columns in stores if len(columns.get("time", ()))]
    unit = find_unix_unit(int(np.median(np.concatenate(times)))) if times else None
    return replace(options, origin=UNIX_EPOCH, unit=unit) if unit else options


def _assign_relation_ids(graph: Edges) -> dict[str, int]:
    """Return the id of each relation, in ascending order. One without an id of its own takes the lowest unused id."""
    names = list(dict.fromkeys(relation for _, relation, _ in graph.edges))
    names_by_id: dict[int, str] = {}
    for name in names:
        if name in graph.relation_ids:
            names_by_id.setdefault(graph.relation_ids[name], name)
    assigned_names = set(names_by_id.values())
    unused_ids = (relation_id for relation_id in count() if relation_id not in names_by_id)
    for name in names:
        if name not in assigned_names:
            names_by_id[next(unused_ids)] = name
    return {name: relation_id for relation_id, name in sorted(names_by_id.items())}


def _list_entity_names(graph: Edges) -> list[str]:
    entities = []
    for node_type, names in graph.nodes.items():
        prefix = f"{node_type}/" if len(graph.nodes) > 1 else ""
        entities += [prefix + name for name in names]
    is_duplicate = pd.Index(entities).duplicated()
    if is_duplicate.any():
        raise TkgcError(f"the graph has two nodes called {entities[is_duplicate.argmax()]!r}")
    return entities


def _check_node_indices(edge_type: EdgeType, columns: Columns, node_counts: dict[str, int]) -> None:
    source_type, _, target_type = edge_type
    for indices, node_type in ((columns["source"], source_type), (columns["target"], target_type)):
        if indices.min() < 0 or indices.max() >= node_counts[node_type]:
            raise TkgcError(f"edge type {edge_type} links a {node_type} node that the graph does not have")


def _extract_splits(edge_type: EdgeType, columns: Columns) -> IntArray:
    no_edges = np.zeros(len(columns["source"]), bool)
    masks = np.stack([columns.get(name, no_edges) != 0 for name in SPLIT_MASKS])  # [3, edge_count]
    if (masks.sum(0) != 1).any():
        raise TkgcError(f"edge type {edge_type}: each edge must be in exactly one of {', '.join(SPLIT_MASKS)}")
    return masks.argmax(0)


def _extract_times(edge_type: EdgeType, columns: Columns, prefix: str, has_dates: bool, unit: str | None) -> IntArray:
    """Return the start times, or with `prefix="end_"` the end times. An edge type without any is undated."""
    zeros = np.zeros(len(columns["source"]), np.int64)
    if has_dates and "year" not in columns and "time" in columns:
        raise TkgcError(f"edge type {edge_type} has a `time` but no `year`, unlike the others")
    if prefix + ("year" if has_dates else "time") not in columns:
        return np.full_like(zeros, UNKNOWN)
    if has_dates:
        parts = Parts(*(columns.get(prefix + name, zeros).astype(np.int64) for name in Parts._fields))
        is_valid_date = timestamps.is_valid_date(parts.year, parts.month, parts.day)
        if not is_valid_date.all():
            raise TkgcError(f"edge type {edge_type}, edge {is_valid_date.argmin()}: the date is not on the calendar")
        times = timestamps.pack(*parts)
    else:
        drops_fractions = unit is not None and unit.endswith("second")  # dates are kept to the second
        if not drops_fractions and (columns[prefix + "time"] % 1 != 0).any():
            raise TkgcError(
                f"edge type {edge_type}: `{prefix}time` must hold one whole number for each edge, "
                "unless it counts seconds from an origin"
            )
        times = columns[prefix + "time"].astype(np.int64)
    return np.where(columns.get(prefix + "known", True), times, UNKNOWN)
