"""Ranking times, and measuring the predicted point or interval against the true one."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tkgc.models.base import BaseScorer
from tkgc.ranking.metrics import interval_aeiou, interval_iou
from tkgc.ranking.targets import TimeTarget, rank_block

_THRESHOLDS = torch.linspace(0.0, 0.95, 20)


class TimeRanking(NamedTuple):
    """Optimistic and pessimistic ranks [2, Q], and the predicted first and last ticks [Q, K, 2].

    A point has one prediction, its median. An interval has one for each threshold of probability mass.
    """

    ranks: Tensor
    predicted_ticks: np.ndarray


def rank_times(scorer: BaseScorer, target: TimeTarget) -> TimeRanking:
    """Score the queries of `target` once, for both their ranks and their predictions."""
    has_intervals = target.task.facts.has_intervals
    ranks = torch.empty(2, len(target.rows), dtype=torch.float64)
    predicted = torch.empty(len(target.rows), len(_THRESHOLDS) if has_intervals else 1, 2, dtype=torch.long)
    for rows, scores in target.iterate_scores(scorer, slice(None)):
        rows, scores = rows.cpu(), scores.cpu()
        answers, filter = target.answers[rows], target.filter[rows]
        ranks[:, rows] = rank_block(scores, answers, filter)
        if has_intervals:
            predicted[rows] = grow_intervals(scores.softmax(1), _THRESHOLDS)
        else:
            cumulative = filter.mask_scores(scores, answers).softmax(1).cumsum(1)
            predicted[rows] = (cumulative < 0.5).sum(1).view(-1, 1, 1)
    return TimeRanking(ranks, target.ticks[predicted.numpy()])


def grow_intervals(probabilities: Tensor, thresholds: Tensor) -> Tensor:
    """Return the first and last candidate [B, K, 2] of an interval for each of `thresholds` [K].

    As in TimePlex, it starts at the likeliest candidate and adds the likelier neighbour until it has that much mass.
    """
    padded = torch.nn.functional.pad(probabilities, (1, 1), value=-1.0)
    mass, first = probabilities.max(1, keepdim=True)
    last = first
    intervals = torch.stack([first, last], 2).repeat(1, len(thresholds), 1)
    for _ in range(probabilities.shape[1] - 1):
        is_growing = mass < thresholds  # [B, K]
        if not is_growing.any():
            break
        left, right = padded.gather(1, first), padded.gather(1, last + 2)
        first = first - (left > right).long()
        last = last + (left <= right).long()
        mass = mass + left.maximum(right)
        intervals = torch.where(is_growing.unsqueeze(2), torch.stack([first, last], 2), intervals)
    return intervals


def measure_points(target: TimeTarget, ranking: TimeRanking) -> dict[str, float]:
    """Return the fraction of queries whose best step is the true one, and the mean error of the median step."""
    optimistic, pessimistic = ranking.ranks.numpy()
    accuracy = (optimistic == 1) / pessimistic  # tied steps share the credit
    errors = np.abs(ranking.predicted_ticks[:, 0, 0] - target.true_ticks[:, 0])
    return {"accuracy": float(accuracy.mean()), "mae": float(errors.mean())}


def measure_intervals(
    target: TimeTarget, ranking: TimeRanking, valid_target: TimeTarget, valid_ranking: TimeRanking
) -> dict[str, float]:
    """Return aeIOU and IOU, with each relation's threshold chosen by aeIOU on `valid_target`."""
    valid_aeiou = pd.DataFrame(interval_aeiou(valid_ranking.predicted_ticks, valid_target.true_ticks[:, None]))
    default_choice = valid_aeiou.mean().idxmax() if len(valid_aeiou) else len(_THRESHOLDS) // 2
    choices = valid_aeiou.groupby(valid_target.queries.relation.numpy()).mean().idxmax(axis=1)
    chosen = choices.reindex(target.queries.relation.numpy(), fill_value=default_choice).to_numpy(np.int64)
    predicted = ranking.predicted_ticks[np.arange(len(chosen)), chosen]
    return {
        "aeiou": float(interval_aeiou(predicted, target.true_ticks).mean()),
        "iou": float(interval_iou(predicted, target.true_ticks).mean()),
    }
