"""Base classes of the ComplEx family: Re⟨s, w, conj(o)⟩ for a relation vector w, with N3 and Λ3 penalties."""

import torch
from torch import Tensor

from tkgc.models.algebra import Smoothness, as_complex, as_real, n3
from tkgc.models.ops.kernels import deduplicate_ids
from tkgc.models.scorer import Queries, Scorer, TrainingGraph, embedding
from tkgc.settings import Size, Weight


class ComplexFactorization(Scorer):
    """Subclasses define `compute_relation`, and document the arguments."""

    entity_penalty_factor = 1.0
    """How many times the N3 penalty counts each entity."""

    def __init__(self, graph: TrainingGraph, dim: Size = 156, n3_weight: Weight = 0.01) -> None:
        super().__init__()
        self.entities = embedding(graph.entities, 2 * dim, sparse=True)
        self.relations = embedding(graph.relations, 2 * dim)
        self.n3_weight = n3_weight

    def compute_relation(self, queries: Queries) -> tuple[Tensor, list[Tensor]]:
        """Return the complex w [B, dim], and the factors of it that N3 penalizes."""
        raise NotImplementedError

    def compute_time_penalty(self) -> Tensor | float:
        """Return the penalty on the time tables."""
        return 0.0

    def encode(self, queries: Queries) -> Tensor:
        subject = as_complex(self.entities(queries.subject))
        relation, _ = self.compute_relation(queries)
        return as_real(subject * relation)

    def encode_with_penalty(self, queries: Queries, answers: Tensor) -> tuple[Tensor, Tensor]:
        subject, entity_penalty = self._encode_subjects(queries.subject, answers)
        relation, factors = self.compute_relation(queries)
        norm_penalty = self.entity_penalty_factor * entity_penalty + sum(map(n3, factors))
        return as_real(subject * relation), self.n3_weight * norm_penalty + self.compute_time_penalty()

    def _encode_subjects(self, subjects: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
        """Return the complex subject embeddings [B, dim], and N3(subjects) + N3(answers)."""
        ids, inverse = deduplicate_ids(torch.cat([subjects, answers]))
        entities = as_complex(self.entities(ids))
        if inverse is None:
            return entities[: len(subjects)], 2 * n3(entities)
        # Frequent entities repeat within a batch, so each is penalized once and weighted by its count.
        weights = inverse.bincount() * (len(ids) / len(answers))
        return as_complex(self.entities(subjects)), n3(entities, weights=weights)


class TimedFactorization(ComplexFactorization):
    """Adds the table `times` and its Λ3 penalty."""

    def __init__(
        self, graph: TrainingGraph, dim: Size = 156, n3_weight: Weight = 0.01, time_smoothing: Weight = 0.01
    ) -> None:
        super().__init__(graph, dim, n3_weight)
        self.times = embedding(graph.times, 2 * dim)
        self.smoothness = Smoothness(graph.steps, time_smoothing)
        self.add_tables(graph, 2 * dim)

    def add_tables(self, graph: TrainingGraph, width: int) -> None:
        """Create any tables beyond entities, relations and times."""

    def compute_timed_relation(self, queries: Queries) -> Tensor:
        """Return the complex r ⊙ τ [B, dim]."""
        return as_complex(self.relations(queries.relation)) * as_complex(self.times(queries.time))

    def compute_time_penalty(self) -> Tensor:
        return self.smoothness(as_complex(self.times.weight))
