"""PyG graphs: building a HeteroData, and reading a HeteroData, Data or TemporalData."""

import io
import pickle
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tkgc.backends import import_pyg
from tkgc.data.graphs.attributes import READ_ATTRIBUTES, UNNAMED_RELATION, create_node_names, extract_columns, to_array
from tkgc.data.graphs.edges import DEFAULT_NODE_TYPE, Columns, Edges, EdgeType
from tkgc.errors import TkgcError


def build_graph(edges: Edges) -> Any:
    """Return a HeteroData."""
    graph = import_pyg().data.HeteroData()
    relations = dict.fromkeys(relation for _, relation, _ in edges.edges)
    needs_relation_ids = edges.relation_ids != {relation: index for index, relation in enumerate(relations)}
    with warnings.catch_warnings(action="ignore"):  # PyG warns of every type name that is not an identifier
        for node_type, names in edges.nodes.items():
            graph[node_type].num_nodes = len(names)
            graph[node_type].names = names
        for node_type, ids in edges.node_ids.items():
            graph[node_type].source_id = torch.tensor(ids)
        for edge_type, columns in edges.edges.items():
            tensors = {name: torch.from_numpy(values) for name, values in columns.items()}
            edge_index = torch.stack([tensors.pop("source"), tensors.pop("target")])
            graph[edge_type].update({"edge_index": edge_index, **tensors})
            if needs_relation_ids:
                graph[edge_type].relation_id = edges.relation_ids[edge_type[1]]
    return graph


def extract_edges(graph: Any) -> Edges:
    """Return the nodes and edges of a HeteroData, Data or TemporalData."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Unable to accurately infer 'num_nodes'")
        if isinstance(graph, import_pyg().data.HeteroData):
            return _extract_heterogeneous_edges(graph)
        return _extract_homogeneous_edges(graph)


def _extract_heterogeneous_edges(graph: Any) -> Edges:
    edges = {}
    relation_ids = {}
    for edge_type, store in graph.edge_items():
        if "edge_index" not in store:
            raise TkgcError(f"edge type {edge_type} has no edge_index")
        edges[edge_type] = extract_columns(edge_type, store.edge_index, store)
        if isinstance(store.get("relation_id"), int):
            relation_ids[edge_type[1]] = store.relation_id

    node_stores = dict(graph.node_items())
    linked_counts = dict.fromkeys(node_stores, 0) | _count_linked_nodes(edges)
    nodes = {
        node_type: _get_node_names(node_type, node_stores.get(node_type, {}), linked_count)
        for node_type, linked_count in linked_counts.items()
    }
    node_ids = {
        node_type: to_array(store.source_id)
        for node_type, store in node_stores.items()
        if "source_id" in store and len(store.source_id) == len(nodes[node_type])
    }
    return Edges(nodes, edges, node_ids, relation_ids)


def _extract_homogeneous_edges(graph: Any) -> Edges:
    (store,) = graph.stores
    if "edge_index" in store:
        endpoints = store.edge_index
    elif "src" in store and "dst" in store:
        endpoints = (store.src, store.dst)
    else:
        raise TkgcError(f"the {type(graph).__name__} has neither `edge_index` nor `src` and `dst`")
    edge_count = len(endpoints[0])
    node_count = graph.num_nodes if edge_count else 0

    # Node and edge attributes share one store, and `train_mask`, `time` or `year` often describes the nodes.
    attributes = {
        name: values
        for name, values in store.items()
        if name in READ_ATTRIBUTES and (len(to_array(values)) == edge_count or len(to_array(values)) != node_count)
    }
    if "edge_time" in attributes:
        attributes.pop("time", None)
    edge_type = (DEFAULT_NODE_TYPE, UNNAMED_RELATION, DEFAULT_NODE_TYPE)
    columns = extract_columns(edge_type, endpoints, attributes)
    if "edge_type" in columns and (edge_types := getattr(store, "_edge_type_names", None)):  # from `to_homogeneous`
        columns["edge_type"] = np.array([relation for _, relation, _ in edge_types])[columns["edge_type"]]
    return Edges({DEFAULT_NODE_TYPE: _get_node_names(DEFAULT_NODE_TYPE, store, node_count)}, {edge_type: columns})


def _count_linked_nodes(edges: dict[EdgeType, Columns]) -> dict[str, int]:
    """Return, for each node type with an edge type, one more than its highest index in an edge."""
    counts: dict[str, int] = {}
    for (source_type, _, target_type), columns in edges.items():
        for node_type, indices in ((source_type, columns["source"]), (target_type, columns["target"])):
            highest_index = int(indices.max()) if len(indices) else -1
            counts[node_type] = max(counts.get(node_type, 0), highest_index + 1)
    return counts


def _get_node_names(node_type: str, store: Any, linked_count: int) -> list[str]:
    if "names" in store:
        names = store["names"]
        return [str(name) for name in (names.tolist() if hasattr(names, "tolist") else names)]
    return create_node_names(node_type, getattr(store, "num_nodes", None) or linked_count)


def save_graph(graph: Any, path: Path) -> None:
    # torch reports a failed write as a RuntimeError without its cause, where Python raises an OSError.
    buffer = io.BytesIO()
    torch.save(graph, buffer)
    path.write_bytes(buffer.getbuffer())


def load_graph(path: Path) -> Any:
    """Return the graph in a `.pt` file, without running any code from the file."""
    pyg_data = import_pyg().data
    graph_classes = (pyg_data.HeteroData, pyg_data.Data, pyg_data.TemporalData)
    storage = pyg_data.storage
    storage_classes = (storage.BaseStorage, storage.NodeStorage, storage.EdgeStorage, storage.GlobalStorage)
    attribute_classes = (pyg_data.data.DataEdgeAttr, pyg_data.data.DataTensorAttr)
    try:
        with torch.serialization.safe_globals([*graph_classes, *storage_classes, *attribute_classes]):
            graph = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, IndexError):
        graph = None
    if not isinstance(graph, graph_classes):
        raise TkgcError(f"{path} is not a saved PyG graph of tensors and names; other pickles are not opened")
    return graph
