import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

import tkgc

HAS_PYG_LAYERS = sys.version_info < (3, 15)


def get_width_settings(model, dim):
    """Return `dim` as the settings of a built-in model, unless it has no width."""
    return {} if model == "recurrency" else {"dim": dim}


def create_facts(*rows):
    """Return facts from rows of (subject, relation, object, time, split) or (..., start, end, split)."""
    times = ["time", "end"][: len(rows[0]) - 4]
    frame = pd.DataFrame(rows, columns=["subject", "relation", "object", *times, "split"])
    return tkgc.read(frame)


def list_rows(facts, split=True):
    """Return the named facts, in an order that does not depend on their source."""
    frame = facts.to_frame().astype(str)
    return sorted(map(tuple, (frame if split else frame.drop(columns="split")).to_numpy().tolist()))


def write_file(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def create_intervals(seed=0, size=120, entities=6):
    """Return random points, closed, open and reversed intervals and undated facts, dense enough for filtering."""
    rng = np.random.default_rng(seed)
    start = rng.integers(1990, 2000, size)
    end = start + rng.integers(-1, 5, size)
    start, end = (np.where(rng.random(size) < 0.12, "", years.astype(str)) for years in (start, end))
    names = [
        [f"{kind}{i}" for i in rng.integers(count, size=size)]
        for kind, count in zip("ere", (entities, 2, entities), strict=True)
    ]
    return create_facts(
        *zip(*names, start, end, rng.choice(["train", "valid", "test"], size, p=[0.6, 0.2, 0.2]), strict=True)
    )


class Lookup(tkgc.Scorer):
    """Reads scores from an array [subject, relation, time, object], broadcast over any missing dimensions."""

    def __init__(self, graph, scores):
        super().__init__()
        shape = (graph.entities, graph.relations, graph.times, graph.entities)
        self.scores = nn.Parameter(torch.as_tensor(scores, dtype=torch.float32).expand(shape).clone())
        self.entities = nn.Embedding(graph.entities, 1)

    def encode(self, queries):
        return self.scores[queries.subject, queries.relation, queries.time]

    def compare(self, queries, encoded, candidates):
        return encoded.gather(1, candidates.ids.expand(len(queries), -1))


def has_same_weights(first, second):
    first, second = first.scorer.state_dict(), second.scorer.state_dict()
    return all(first[name].equal(second[name]) for name in first)


def assert_same_run(first, second):
    assert has_same_weights(first, second)
    assert first.history.drop(columns="train_seconds").equals(second.history.drop(columns="train_seconds"))
    assert first.metrics["test"]["mrr"] == second.metrics["test"]["mrr"]
