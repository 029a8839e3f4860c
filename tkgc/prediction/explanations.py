"""The dated facts behind each answer, by name."""

from typing import Any

import numpy as np
import torch

from tkgc.data.time.timestamps import UNKNOWN, IntArray
from tkgc.errors import TkgcError
from tkgc.models.masked_scorer import MaskedScorer
from tkgc.prediction.predictor import Predictor, encode_slots
from tkgc.ranking.precision import use_full_precision

DEFAULT_FACT_COUNT = 3
_BATCH_SIZE = 128


def explain_answers(
    predictor: Predictor, slots: IntArray, open_slots: IntArray, limit: bool | int
) -> list[list[dict[str, Any]]]:
    """Return, for each row of `slots`, facts with their `effect`: how far its score would fall without that fact."""
    scorer = predictor.scorer
    assert isinstance(scorer, MaskedScorer)
    limit = DEFAULT_FACT_COUNT if limit is True else limit
    if limit < 1:
        raise TkgcError(f"explain must be at least 1, not {limit}")
    limit = min(limit, len(predictor.facts))
    evidence: list[list[dict[str, Any]]] = [[] for _ in slots]
    answered = np.flatnonzero((slots[:, :3] != UNKNOWN).all(1))
    for start in range(0, len(answered), _BATCH_SIZE):
        rows = answered[start : start + _BATCH_SIZE]
        queries, objects = encode_slots(predictor.task, slots[rows], open_slots[rows])
        with use_full_precision(scorer):
            explanations = scorer.explain(queries.to(scorer.device), objects.to(scorer.device), limit)
        query, fact_rows, effect = map(torch.Tensor.numpy, map(torch.Tensor.cpu, explanations))
        facts = predictor.facts.take(fact_rows).to_frame().drop(columns="split").assign(effect=effect)
        for row, fact in zip(rows[query], facts.to_dict("records"), strict=True):
            evidence[row].append(fact)
    return evidence
