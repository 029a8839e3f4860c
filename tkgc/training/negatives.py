"""Negative sampling, for training in which scoring all entities would cost too much."""

from collections.abc import Callable

import torch
from torch import Tensor

from tkgc.models.ops.indexing import search_sorted
from tkgc.models.scorer import TrainingGraph
from tkgc.training.settings import TrainingSettings

_FREQUENCY_POWER = 0.75
# A masked negative scores this far below the answer, so it adds nothing to any loss at any scale of scores.
_MASK_OFFSET = 30.0


class NeighbourSampler:
    """Samples `count` hard negatives for each query from the objects of its subject's training facts."""

    def __init__(self, graph: TrainingGraph, count: int, device: torch.device) -> None:
        self.count = count
        self.entity_count = graph.entities
        pair_keys = (graph.facts[:, 0] * graph.entities + graph.facts[:, 2]).to(device).sort().values
        self.objects = pair_keys % graph.entities  # [facts], grouped by subject
        self.pair_keys, self.pair_counts = pair_keys.unique_consecutive(return_counts=True)
        self.degrees = graph.facts[:, 0].bincount(minlength=graph.entities).to(device)
        self.offsets = self.degrees.cumsum(0) - self.degrees

    def sample_ids(self, subjects: Tensor) -> Tensor:
        """Return ids [B, count] for `subjects` [B, 1], by systematic sampling over each subject's facts."""
        degrees = self.degrees[subjects]
        positions = torch.arange(self.count, device=subjects.device) * degrees
        positions += torch.randint_like(subjects, 2**62) % degrees
        return self.objects[self.offsets[subjects] + positions // self.count]

    def compute_expected_counts(self, subjects: Tensor, ids: Tensor) -> Tensor:
        """Return how often each of `ids` is expected in a sample for `subjects` [B, 1]."""
        index, is_neighbour = search_sorted(self.pair_keys, subjects * self.entity_count + ids)
        fact_counts = self.pair_counts[index * is_neighbour] * is_neighbour
        return fact_counts * (self.count / self.degrees[subjects])


class Negatives:
    """Samples `settings.negatives` distinct entities for a whole batch, so that scoring is one matrix product."""

    def __init__(self, graph: TrainingGraph, settings: TrainingSettings, device: torch.device) -> None:
        self.count = settings.negatives
        self.corrects_bias = settings.loss == "softmax"
        self.includes_subject = settings.subject_as_rival
        power = _FREQUENCY_POWER if settings.sampling == "frequency" else 0
        weights = (graph.facts[:, 2].bincount(minlength=graph.entities).double() + 1) ** power
        probabilities = _compute_inclusion_probabilities(weights, self.count)
        # Ids follow sorted names. Without a permutation, adjacent names would never be sampled together.
        permutation = torch.randperm(graph.entities, generator=torch.Generator().manual_seed(settings.seed))
        self.permutation = permutation.to(device)
        self.cumulative_probabilities = probabilities[permutation].cumsum(0)[:-1].to(device)
        self.probabilities = probabilities.float().to(device)
        self.neighbours = NeighbourSampler(graph, settings.neighbours, device) if settings.neighbours else None

    def sample_ids(self) -> Tensor:
        """Return ids [count] by systematic sampling, in a time that does not grow with the entity count."""
        device = self.permutation.device
        positions = torch.arange(self.count, device=device) + torch.rand(1, dtype=torch.float64, device=device)
        return self.permutation[torch.searchsorted(self.cumulative_probabilities, positions, right=True)]

    def compute_scores(self, score_ids: Callable[[Tensor], Tensor], subjects: Tensor, answers: Tensor) -> Tensor:
        """Return scores [B, 1 + negatives] with the answer in column 0.

        Args:
            score_ids: Scores shared ids [C], or ids for each query [B, C].
            subjects: The queries' subjects [B].
            answers: The queries' answers [B].
        """
        subjects = subjects.unsqueeze(1)
        answers = answers.unsqueeze(1)
        shared_ids = self.sample_ids()  # [count]
        fixed_ids = [answers, subjects] if self.includes_subject else [answers]
        neighbour_ids = self.neighbours.sample_ids(subjects) if self.neighbours else answers[:, :0]  # [B, neighbours]

        query_scores = score_ids(torch.cat([*fixed_ids, neighbour_ids], 1))
        shared_scores = score_ids(shared_ids)
        query_scores = query_scores.to(shared_scores.dtype)
        answer_scores = query_scores[:, :1]
        masked_score = answer_scores.detach() - _MASK_OFFSET

        columns = [answer_scores]
        if self.includes_subject:
            columns.append(query_scores[:, 1:2].where(subjects != answers, masked_score))
        samples = [(neighbour_ids, query_scores[:, len(fixed_ids) :])] if self.neighbours else []
        for ids, scores in [*samples, (shared_ids, shared_scores)]:
            is_negative = (ids != answers) & (ids != subjects) if self.includes_subject else ids != answers
            columns.append(self._apply_sampling_correction(scores, subjects, ids).where(is_negative, masked_score))
        return torch.cat(columns, 1)

    def _apply_sampling_correction(self, scores: Tensor, subjects: Tensor, ids: Tensor) -> Tensor:
        """Subtract the log of each id's expected count, which makes the softmax denominator unbiased."""
        if not self.corrects_bias:
            return scores
        expected_counts = self.probabilities[ids]
        if self.neighbours:
            expected_counts = expected_counts + self.neighbours.compute_expected_counts(subjects, ids)
        return scores - expected_counts.log().to(scores.dtype)


def _compute_inclusion_probabilities(weights: Tensor, sample_size: int) -> Tensor:
    """Return probabilities that sum to `sample_size` and are proportional to `weights`, but capped at 1."""
    descending_weights = weights.sort(descending=True).values
    suffix_sums = descending_weights.flip(0).cumsum(0).flip(0)
    scales = (sample_size - torch.arange(sample_size)) / suffix_sums[:sample_size]
    return (weights * scales.max()).clamp_max(1)
