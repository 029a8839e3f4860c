"""DGL graphs: building a heterogeneous one, and reading any."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from tkgc.backends import import_dgl
from tkgc.data.graphs.attributes import create_node_names, extract_columns, to_array
from tkgc.data.graphs.edges import DEFAULT_NODE_TYPE, Edges
from tkgc.errors import TkgcError, require_choice

_UNNAMED_NODE_TYPE = "_N"


def build_graph(edges: Edges) -> Any:
    """Return a DGLGraph. DGL keeps only tensors through saving and sampling, so names and ids are stored as tensors."""
    endpoints = {
        edge_type: (torch.from_numpy(columns["source"]), torch.from_numpy(columns["target"]))
        for edge_type, columns in edges.edges.items()
    }
    node_counts = {node_type: len(names) for node_type, names in edges.nodes.items()}
    graph = import_dgl().heterograph(endpoints, node_counts)

    relations = dict.fromkeys(relation for _, relation, _ in graph.canonical_etypes)  # DGL sorts them by name
    needs_relation_ids = edges.relation_ids != {relation: index for index, relation in enumerate(relations)}
    for edge_type, columns in edges.edges.items():
        tensors = {name: torch.from_numpy(columns[name]) for name in columns if name not in ("source", "target")}
        if needs_relation_ids:
            tensors["relation_id"] = torch.full(columns["source"].shape, edges.relation_ids[edge_type[1]])
        graph.edges[edge_type].data.update(tensors)
    for node_type, names in edges.nodes.items():
        encoded_names = np.array([name.encode() for name in names], "S")
        name_bytes = encoded_names.view(np.uint8).reshape(-1, encoded_names.itemsize)  # [node_count, longest_name]
        graph.nodes[node_type].data["name"] = torch.from_numpy(name_bytes)
    for node_type, ids in edges.node_ids.items():
        graph.nodes[node_type].data["source_id"] = torch.tensor(ids)
    return graph


def node_names(graph: Any, node_type: str = "entity") -> list[str]:
    """Return the names of a DGL graph's nodes, or their indices as text where the graph has no names.

    Args:
        graph: A DGLGraph, such as `tkgc.load(data, backend="dgl")` returns.
        node_type: The node type, where the graph has several.
    """
    if node_type == DEFAULT_NODE_TYPE and len(graph.ntypes) == 1:
        (node_type,) = graph.ntypes
    require_choice("node type", node_type, graph.ntypes)
    name_bytes = graph.nodes[node_type].data.get("name")
    if name_bytes is None or name_bytes.dtype != torch.uint8 or name_bytes.dim() != 2:
        return create_node_names(node_type, graph.num_nodes(node_type))
    encoded_names = np.ascontiguousarray(name_bytes.cpu()).view(f"S{name_bytes.shape[1]}").ravel()
    return [name.decode() for name in encoded_names]


def extract_edges(graph: Any) -> Edges:
    """Return the nodes and edges of a homogeneous or heterogeneous DGLGraph."""
    type_names = {node_type: node_type for node_type in graph.ntypes}
    if graph.ntypes == [_UNNAMED_NODE_TYPE]:
        type_names = {_UNNAMED_NODE_TYPE: DEFAULT_NODE_TYPE}

    nodes = {}
    node_ids = {}
    for dgl_type, node_type in type_names.items():
        nodes[node_type] = node_names(graph, dgl_type)
        if "source_id" in graph.nodes[dgl_type].data:
            node_ids[node_type] = to_array(graph.nodes[dgl_type].data["source_id"])

    edges = {}
    relation_ids = {}
    for dgl_type in graph.canonical_etypes:
        source_type, relation, target_type = dgl_type
        edge_type = (type_names[source_type], relation, type_names[target_type])
        attributes = dict(graph.edges[dgl_type].data)
        if "relation_id" in attributes:
            distinct_ids = attributes["relation_id"].unique()
            if len(distinct_ids) == 1:
                relation_ids[relation] = int(distinct_ids)
        edges[edge_type] = extract_columns(edge_type, graph.edges(etype=dgl_type), attributes)
    return Edges(nodes, edges, node_ids, relation_ids)


def save_graph(graph: Any, path: Path) -> None:
    dgl = import_dgl()
    try:
        dgl.save_graphs(str(path), [graph])
    except dgl.DGLError:  # it has no errno, and its message is a C++ stack trace
        raise OSError(f"DGL could not write {path.name}; the disk may be full") from None
    # DGL ignores a failure of its last buffered write. If that write failed, so does a further one.
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        file.write(b"\0")
        file.truncate(size)


def load_graph(path: Path) -> Any:
    """Return the one graph in a file that `dgl.save_graphs` wrote."""
    dgl = import_dgl()
    try:
        graphs, _ = dgl.load_graphs(str(path))
    except dgl.DGLError:
        raise TkgcError(f"{path} is not a saved DGL graph") from None
    if len(graphs) != 1:
        raise TkgcError(f"{path} holds {len(graphs)} graphs, not one")
    return graphs[0]
