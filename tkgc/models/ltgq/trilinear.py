"""An addition to LTGQ that is not in its paper: 3 Re⟨s, r ⊙ τ + p, conj(o)⟩.

The network must learn the dependence between a fact and its inverse at the same time; this term has it by construction.
"""

from torch import Tensor, nn

from tkgc.models.algebra import Smoothness, as_complex, as_real, n3
from tkgc.models.scorer import Queries, Scorer, TrainingGraph, embedding

_GAIN = 3.0
_INITIAL_STD = 0.02


class Trilinear(nn.Module):
    """The term's relation and time tables. Entity rows are passed in.

    Args:
        graph: The training graph.
        rank: The complex dimension.
        n3_weight: The weight of the N3 penalty.
        smoothing: The weight of the Λ3 penalty on the time tables.
    """

    def __init__(self, graph: TrainingGraph, rank: int, n3_weight: float, smoothing: float) -> None:
        super().__init__()
        self.width = 2 * rank
        self.relations = embedding(graph.relations, self.width, _INITIAL_STD)
        self.times = embedding(graph.times, self.width, _INITIAL_STD)
        self.shifts = embedding(graph.times, self.width, _INITIAL_STD)
        self.smoothness = Smoothness(graph.steps, smoothing)
        self.n3_weight = n3_weight

    def forward(self, subjects: Tensor, queries: Queries, answers: Tensor | None) -> tuple[Tensor, Tensor | float]:
        """Return the query vectors [B, width] and, if the rows of the `answers` are given, the penalty."""
        subject = as_complex(subjects[:, : self.width])
        timed_relation = as_complex(self.relations(queries.relation)) * as_complex(self.times(queries.time))
        relation = _GAIN * (timed_relation + as_complex(self.shifts(queries.time)))
        query = as_real(subject * relation)
        if answers is None:
            return query, 0.0
        norm_penalty = n3(subject) + n3(relation) + n3(as_complex(answers[:, : self.width]))
        time_penalty = self.smoothness(as_complex(self.times.weight), as_complex(self.shifts.weight))
        return query, self.n3_weight * norm_penalty + time_penalty


class IndependentTrilinear(Scorer):
    """The term with its own entity table, trained in alternation with the network.

    Under a joint loss, the network memorizes the training facts first and leaves no gradient for the term.

    Args:
        graph: The training graph.
        term: The relation and time tables.
        period: The term alone is trained in every epoch whose number is a multiple of this.
    """

    def __init__(self, graph: TrainingGraph, term: Trilinear, period: int) -> None:
        super().__init__()
        self.entities = embedding(graph.entities, term.width, _INITIAL_STD, sparse=True)
        self.term = term
        self.period = period
        self.is_scheduled = False

    def start_epoch(self, epoch: int) -> None:
        self.is_scheduled = epoch % self.period == 0

    @property
    def is_active(self) -> bool:
        """Whether the current training step updates this term instead of the network."""
        return self.training and self.is_scheduled

    def encode(self, queries: Queries) -> Tensor:
        return self.encode_with_penalty(queries, None)[0]

    def encode_with_penalty(self, queries: Queries, answers: Tensor | None) -> tuple[Tensor, Tensor | float]:
        subjects = self.entities(queries.subject)
        return self.term(subjects, queries, None if answers is None else self.entities(answers))
