"""The one iterator of score blocks, which feeds top answers, probabilities and whole-graph lists."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from tkgc.models.base import BaseScorer
from tkgc.models.inputs import Queries
from tkgc.ranking.precision import require_finite, use_full_precision

type ScoreBlocks = Iterator[tuple[Tensor, Tensor]]
"""The indices [B] of some queries and their scores [B, candidates], both on the model's device."""

_MAX_BATCH_SIZE = 512
_MAX_SCORES_PER_BLOCK = 2**24


def iterate_entity_scores(scorer: BaseScorer, queries: Queries) -> ScoreBlocks:
    """Yield the scores of all entities."""
    queries = queries.to(scorer.device)
    batch_size = _get_batch_size(scorer.entity_count)
    with use_full_precision(scorer):
        score_queries = scorer.prepare_ranking(None, batch_size if len(queries) > batch_size else None)
    return _iterate_blocks(scorer, queries, batch_size, lambda rows: score_queries(queries[rows]))


def iterate_relation_scores(scorer: BaseScorer, queries: Queries, objects: Tensor, relation_count: int) -> ScoreBlocks:
    """Yield the scores of all relations between each query's subject and its object."""
    queries, objects = queries.to(scorer.device), objects.to(scorer.device)

    def score_rows(rows: Tensor) -> Tensor:
        return scorer.score_relations(queries[rows], objects[rows], relation_count)

    return _iterate_blocks(scorer, queries, _get_batch_size(relation_count), score_rows)


def iterate_time_scores(
    scorer: BaseScorer, queries: Queries, objects: Tensor, times: Tensor, steps: Tensor
) -> ScoreBlocks:
    """Yield the scores of each query's fact at the candidate time ids and steps [T]."""
    queries, objects = queries.to(scorer.device), objects.to(scorer.device)
    steps, columns = steps.to(scorer.device).unique(return_inverse=True)  # several candidates may share a bin
    times = torch.empty_like(steps).scatter_(0, columns, times.to(scorer.device))

    def score_rows(rows: Tensor) -> Tensor:
        return scorer.score_times(queries[rows], objects[rows], times, steps)[:, columns]

    return _iterate_blocks(scorer, queries, _get_batch_size(8 * len(columns)), score_rows)


def _get_batch_size(candidate_count: int) -> int:
    return min(max(_MAX_SCORES_PER_BLOCK // candidate_count, 1), _MAX_BATCH_SIZE)


def _iterate_blocks(
    scorer: BaseScorer, queries: Queries, batch_size: int, score_rows: Callable[[Tensor], Tensor]
) -> ScoreBlocks:
    order = queries.step.argsort(stable=True)  # models share work among the queries of one step
    for start in range(0, len(order), batch_size):
        rows = order[start : start + batch_size]
        with use_full_precision(scorer):
            scores = score_rows(rows).detach()
        require_finite(torch.stack(scores.aminmax()))
        yield rows, scores
