"""From scores to probabilities: a softmax with a fitted temperature, then isotonic regression, both on validation."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tkgc.data.facts import SPLITS
from tkgc.data.time.timestamps import UNKNOWN, IntArray
from tkgc.models.base import BaseScorer
from tkgc.models.ops.indexing import select_top_scores
from tkgc.prediction.known_facts import KnownFacts
from tkgc.prediction.predictor import Predictor, to_slots
from tkgc.prediction.queries import OBJECT, SUBJECT, TIME
from tkgc.ranking.task import Task

_MAX_QUERIES = 3000
_MIN_QUERIES = 200
_MAX_SCORES = 10**8
_MAX_VARIANT_SCORES = 10**5  # a model without heads scores each relation or time as a query of its own
_TOP_COUNT = 10
_TAIL_SAMPLE_SIZE = 256
_LOGIT_BIN_WIDTH = 0.5
_PRIOR_WEIGHT = 5  # observations that agree with the softmax, added to each bin


@dataclass(frozen=True)
class Calibration:
    """Maps the softmax of `scores / temperature` through the increasing curve from `inputs` to `outputs`."""

    temperature: float
    inputs: list[float]
    outputs: list[float]

    def compute_probabilities(self, scores: Tensor, is_excluded: Tensor, ids: Tensor) -> np.ndarray:
        """Return the probability [B, K] of the candidates `ids`, given that the answer is not in `is_excluded`."""
        logits = (scores / self.temperature).masked_fill_(is_excluded, -torch.inf)
        softmax = (logits.gather(1, ids) - logits.logsumexp(1, keepdim=True)).exp().nan_to_num()
        return np.interp(softmax.cpu().numpy(), self.inputs, self.outputs)


def create_held_out_predictor(scorer: BaseScorer, task: Task, split: str = "valid") -> Predictor:
    """Return a predictor to which the facts of `split` are unknown. A forecast reads those before each query."""
    facts = task.facts
    known_facts = facts.take(facts.split != SPLITS.index(split))
    return Predictor(scorer, task, known_facts, facts if task.graph.forecasts else None)


def sample_slots(task: Task, split: str, count: int) -> IntArray:
    """Return up to `count` dated facts of `split` [N, 4], always the same ones."""
    slots = to_slots(task.facts.get_split(split))
    return np.random.default_rng(0).permutation(slots[slots[:, TIME] != UNKNOWN])[:count]


def fit_calibration(predictor: Predictor, slot: int) -> Calibration:
    """Fit the calibration of `slot` with a result of `create_held_out_predictor`. Entities use both sides."""
    from scipy.optimize import isotonic_regression, minimize_scalar

    open_slots = (OBJECT, SUBJECT) if slot in (OBJECT, SUBJECT) else (slot,)
    max_scores = _MAX_SCORES if len(open_slots) == 2 else _MAX_VARIANT_SCORES
    query_count = int(np.clip(max_scores // predictor.count_candidates(slot), _MIN_QUERIES, _MAX_QUERIES))
    slots = sample_slots(predictor.task, "valid", query_count // len(open_slots))
    summaries = [summary for open_slot in open_slots for summary in _summarize_scores(predictor, slots, open_slot)]
    if not sum(len(summary[0]) for summary in summaries):
        return Calibration(1.0, [0.0, 1.0], [0.0, 1.0])
    scores, log_weights, answer_scores, is_true = map(torch.cat, zip(*summaries, strict=True))

    def compute_log_totals(temperature: float) -> Tensor:
        return (scores / temperature + log_weights).logsumexp(1)

    def compute_loss(log_temperature: float) -> float:
        temperature = float(np.exp(log_temperature))
        return float((compute_log_totals(temperature) - answer_scores / temperature).clamp_min(0).mean())

    temperature = float(np.exp(minimize_scalar(compute_loss, bounds=(-9, 7), options={"xatol": 0.02}).x))
    top_scores = scores[:, : is_true.shape[1]]
    is_offered = top_scores.isfinite()
    softmax = (top_scores / temperature - compute_log_totals(temperature).unsqueeze(1)).exp()[is_offered]
    _, bins = (softmax.logit(1e-4) // _LOGIT_BIN_WIDTH).unique(return_inverse=True)
    counts = bins.bincount()
    inputs = bins.bincount(softmax) / counts
    frequencies = (bins.bincount(is_true[is_offered].double()) + _PRIOR_WEIGHT * inputs) / (counts + _PRIOR_WEIGHT)
    outputs = isotonic_regression(frequencies.numpy(), weights=(counts + _PRIOR_WEIGHT).numpy()).x
    return Calibration(temperature, [0.0, *inputs.tolist()], [0.0, *outputs.tolist()])


def _summarize_scores(predictor: Predictor, slots: IntArray, slot: int) -> list[tuple[Tensor, Tensor, Tensor, Tensor]]:
    """For each block: the top scores and a sample of the rest, their log-weights, the answers' mean score, and which
    of the top candidates are true."""
    valid_facts = KnownFacts(predictor.task.facts.get_split("valid"))
    candidate_count = predictor.count_candidates(slot)
    top_count = min(_TOP_COUNT, candidate_count)
    tail_ids = torch.from_numpy(np.random.default_rng(0).permutation(candidate_count)[:_TAIL_SAMPLE_SIZE])
    log_weights = torch.tensor([1.0] * top_count + [candidate_count / len(tail_ids)] * len(tail_ids)).log()
    summaries = []
    for block in predictor.iterate_blocks(slots, slot):
        is_excluded = (block.is_known | predictor.mask_self_loops(block, slots, slot)).cpu()
        is_true = predictor.mask_answers(valid_facts, slots[block.rows], slot) & ~is_excluded
        scores = block.scores.cpu().masked_fill(is_excluded, -torch.inf)
        query, answer = is_true.nonzero(as_tuple=True)
        answer_counts = query.bincount(minlength=len(scores))
        answer_scores = query.bincount(scores[query, answer].double(), minlength=len(scores)) / answer_counts
        top_scores, top_ids = select_top_scores(scores, top_count)
        tail_scores = scores.scatter_(1, top_ids, -torch.inf)[:, tail_ids]
        sampled_scores = torch.cat([top_scores, tail_scores], 1).double()
        summary = (sampled_scores, log_weights.expand(len(scores), -1), answer_scores, is_true.gather(1, top_ids))
        summaries.append(tuple(column[answer_counts > 0] for column in summary))
    return summaries  # type: ignore[return-value]
