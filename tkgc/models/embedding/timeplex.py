"""TimePlex. Jain, Rathi, Mausam and Chakrabarti, "Temporal Knowledge Base Completion: New Algorithms and
Evaluation Protocols", EMNLP 2020.

    base = Re[⟨s, r, conj(o)⟩ + 5⟨s, r_S, conj(τ)⟩ + 5⟨τ, r_O, conj(o)⟩ + g⟨s, τ, conj(o)⟩]
    f = base + recurrence_weight · Recurrence + pair_weight · Pair

The real and the imaginary part of τ each have unit length.
"""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from tkgc.models.algebra import Smoothness, as_complex, as_real, mean_power
from tkgc.models.embedding.timeplex_constraints import TemporalConstraints
from tkgc.models.registry import register
from tkgc.models.scorer import Candidates, Queries, Scorer, TrainingGraph, dot, embedding, rows_of
from tkgc.settings import Count, Size, Weight

_TIME_TERM_WEIGHT = 5.0


@register("timeplex")
class TimePlex(Scorer):
    """A sum of complex trilinear terms, plus optional recurrence and pair terms over the training facts.

    Args:
        graph: The training graph.
        dim: The complex dimension.
        entity_time_weight: The weight g of the term ⟨s, τ, conj(o)⟩.
        l2_weight: The weight of the squared L2 penalty.
        time_smoothing: The weight of the Λ3 penalty on differences between consecutive times.
        recurrence_weight: The weight of the recurrence term, or 0 for none.
        pair_weight: The weight of the pair term, or 0 for none.
        base_epochs: If positive, the base is trained alone for this many epochs. It is then frozen, and the
            recurrence and pair terms are trained. With 0, all are trained jointly.
    """

    def __init__(
        self,
        graph: TrainingGraph,
        dim: Size = 200,
        entity_time_weight: Weight = 5.0,
        l2_weight: Weight = 0.005,
        time_smoothing: Weight = 1.0,
        recurrence_weight: Weight = 0.0,
        pair_weight: Weight = 0.0,
        base_epochs: Count = 0,
    ) -> None:
        super().__init__()
        self.entities = embedding(graph.entities, 2 * dim, std=0.05, sparse=True)
        self.relations = embedding(graph.relations, 6 * dim, std=0.05)  # r, r_S and r_O
        self.times = embedding(graph.times, 2 * dim, std=0.05)
        self.smoothness = Smoothness(graph.steps, time_smoothing)
        has_constraints = recurrence_weight or pair_weight
        self.gadgets = TemporalConstraints(graph, recurrence_weight, pair_weight) if has_constraints else None
        self.entity_time_weight = entity_time_weight
        self.l2_weight = l2_weight
        self.base_epochs = base_epochs
        self.stage: Literal["joint", "base", "constraints"] = "joint"

    @property
    def is_dot_product(self) -> bool:
        return self.gadgets is None

    def start_epoch(self, epoch: int) -> None:
        if self.base_epochs and self.gadgets is not None:
            self.stage = "base" if epoch <= self.base_epochs else "constraints"

    def compute_unit_times(self) -> Tensor:
        """Return the time table [T, 2 dim] with its real and imaginary parts each normalized."""
        return F.normalize(self.times.weight.unflatten(1, (-1, 2)), dim=1).flatten(1)

    def encode(self, queries: Queries) -> Tensor:
        subject = as_complex(self.entities(queries.subject))
        time = F.embedding(queries.time, self.compute_unit_times())
        relation, subject_relation, object_relation = as_complex(self.relations(queries.relation)).chunk(3, 1)
        time_factor = _TIME_TERM_WEIGHT * object_relation + self.entity_time_weight * subject
        query = subject * relation + as_complex(time) * time_factor
        # The r_S term is the same for every object, so it multiplies a column of ones.
        constant = _TIME_TERM_WEIGHT * (as_real(subject * subject_relation) * time).sum(1, keepdim=True)
        return torch.cat([as_real(query), constant], 1)

    def table(self, ids: Tensor | None) -> Tensor:
        return F.pad(rows_of(self.entities, ids), (0, 1), value=1.0)

    def compare(self, queries: Queries, encoded: Tensor, candidates: Candidates) -> Tensor:
        base_scores = dot(encoded, candidates.rows)
        if self.gadgets is None or (self.training and self.stage == "base"):
            return base_scores
        if self.stage == "constraints":
            base_scores = base_scores.detach()
        return base_scores + self.gadgets(queries, candidates.ids)

    def penalty(self, queries: Queries, answers: Tensor) -> Tensor | float:
        if self.stage == "constraints":
            return 0.0
        factors = (self.entities(queries.subject), self.relations(queries.relation), self.entities(answers))
        norm_penalty = sum(mean_power(factor, 2) for factor in factors)
        return self.l2_weight * norm_penalty + self.smoothness(as_complex(self.compute_unit_times()))
