"""Facts as a graph: whole, within a window of time, or step by step."""

from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np

from tkgc.data.graphs.conversion import to_graph
from tkgc.data.graphs.edges import EdgeLayout
from tkgc.data.sources import read
from tkgc.data.time import timestamps
from tkgc.data.time.timeline import Granularity
from tkgc.data.time.timestamps import UNKNOWN
from tkgc.data.windows import compute_window_mask
from tkgc.keywords import LoadKeywords, ReadKeywords


def load(
    data: Any,
    backend: str = "pyg",
    *,
    granularity: Granularity = "auto",
    since: object = None,
    until: object = None,
    **options: Unpack[LoadKeywords],
) -> Any:
    """Return a dataset as a PyG `HeteroData` or a `DGLGraph`.

    Args:
        data: Anything that `read` accepts.
        backend: `pyg` or `dgl`.
        granularity: The unit of the edges' `time`.
        since: Keep only the edges that hold at this time or later. Nodes, splits and `time` stay those of the whole.
        until: Keep only the edges that hold at this time or earlier.
        **options: The other reading options.
    """
    facts = read(data, **options)
    mask = None if since is None and until is None else compute_window_mask(facts, since, until)
    return to_graph(EdgeLayout(facts, granularity).select(mask), backend)


def snapshots(
    data: Any, backend: str = "pyg", *, granularity: Granularity = "auto", **options: Unpack[ReadKeywords]
) -> Iterator[tuple[str, Any]]:
    """Yield the start time and the graph of each step from the first to the last, empty steps included.

    Args:
        data: Anything that `read` accepts.
        backend: `pyg` or `dgl`.
        granularity: The length of a step.
        **options: The reading options.
    """
    facts = read(data, **options)
    layout = EdgeLayout(facts, granularity)
    timeline = layout.timeline
    known_steps = timeline.to_steps(facts.known_times)
    start_steps = np.where(facts.start == UNKNOWN, known_steps.min(), timeline.to_steps(facts.start))
    end_steps = timeline.to_steps(facts.end)
    for step in range(known_steps.min(), known_steps.max() + 1):
        label = timestamps.format_times(timeline.to_times(np.array([step])), facts.calendar)[0]
        mask = (start_steps <= step) & (step <= end_steps)
        yield label, to_graph(layout.select(mask), backend)
