"""Converting to and from graphs. A backend's module, and torch, are imported only when one of its graphs is needed."""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from tkgc.data.facts import Facts
from tkgc.data.graphs.assembly import to_facts
from tkgc.data.graphs.edges import Edges
from tkgc.data.options import ReadOptions
from tkgc.errors import TkgcError, require_choice

BACKENDS = ("pyg", "dgl")
BACKEND_OF_SUFFIX = {".pt": "pyg", ".dgl": "dgl", ".bin": "dgl"}


def _import_backend(backend: str) -> ModuleType:
    require_choice("backend", backend, BACKENDS)
    return import_module(f"tkgc.data.graphs.{backend}_graphs")


def to_graph(edges: Edges, backend: str) -> Any:
    """Return a PyG HeteroData or a DGLGraph."""
    return _import_backend(backend).build_graph(edges)


def from_graph(graph: Any, options: ReadOptions) -> Facts:
    """Return the facts of a PyG HeteroData, Data or TemporalData, or of a DGLGraph."""
    if hasattr(graph, "canonical_etypes"):
        backend = "dgl"
    elif hasattr(graph, "edge_stores"):
        backend = "pyg"
    else:
        raise TkgcError(f"cannot read a {type(graph).__name__}; give a name, a path, a frame, or a PyG or DGL graph")
    return to_facts(_import_backend(backend).extract_edges(graph), options)


def save_graph(edges: Edges, backend: str, path: Path) -> None:
    """Write `edges` to `path` in the backend's own file format."""
    _import_backend(backend).save_graph(to_graph(edges, backend), path)


def open_graph(path: Path) -> Any:
    """Return the graph in a file. The suffix selects the backend."""
    return _import_backend(BACKEND_OF_SUFFIX[path.suffix.lower()]).load_graph(path)
