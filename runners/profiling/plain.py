"""The baseline for speed: TNTComplEx and TeAST as a researcher would first write them in float32 PyTorch.

Autograd over real and imaginary halves, `torch.mm`, `cross_entropy`, stock Adagrad; ranking in batches of 500,
with each query's filter looked up in a dictionary.
"""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Complex = tuple[Tensor, Tensor]


def multiply_complex(left: Complex, right: Complex) -> Complex:
    return left[0] * right[0] - left[1] * right[1], left[0] * right[1] + left[1] * right[0]


def compute_n3(*parts: Tensor) -> Tensor:
    return torch.stack([part**2 for part in parts]).sum(0).pow(1.5).sum() / len(parts[0])


def get_complex_rows(table: Tensor, ids: Tensor) -> Complex:
    real, imaginary = F.embedding(ids, table).chunk(2, 1)
    return real, imaginary


class PlainModel(nn.Module):
    """TNTComplEx or TeAST, by `model`. `extra_table` holds the former's static relations, or the latter's phases."""

    def __init__(
        self, model: str, entity_count: int, relation_count: int, time_count: int, dim: int, n3_weight: float
    ) -> None:
        super().__init__()
        self.is_teast = model == "teast"
        self.n3_weight = n3_weight
        row_counts = (entity_count, relation_count, time_count, time_count if self.is_teast else relation_count)
        tables = (nn.Parameter(0.01 * torch.randn(row_count, 2 * dim)) for row_count in row_counts)
        self.entities, self.relations, self.times, self.extra_table = tables
        self.optimizer: torch.optim.Optimizer | None = None

    def forward(self, facts: Tensor) -> tuple[Tensor, list[Complex]]:
        """Return the scores [B, entities] of `facts` [B, 4], and the relation factors that N3 penalizes."""
        subject = get_complex_rows(self.entities, facts[:, 0])
        time = get_complex_rows(self.times, facts[:, 3])
        timed = multiply_complex(get_complex_rows(self.relations, facts[:, 1]), time)
        if self.is_teast:
            real, imaginary = (part.abs().sin() for part in get_complex_rows(self.extra_table, facts[:, 3]))
            relation = math.pi * timed[0] + real - imaginary, math.pi * timed[1] + real + imaginary
            factors = [relation]
        else:
            static = get_complex_rows(self.extra_table, facts[:, 1])
            relation = timed[0] + static[0], timed[1] + static[1]
            factors = [timed, static]
        return torch.cat(multiply_complex(subject, relation), 1) @ self.entities.T, factors

    def run_step(self, facts: Tensor) -> None:
        self.optimizer = self.optimizer or torch.optim.Adagrad(self.parameters(), lr=0.1)
        scores, factors = self(facts)
        entity_penalty = sum(compute_n3(*get_complex_rows(self.entities, facts[:, column])) for column in (0, 2))
        norm_penalty = entity_penalty * (1 if self.is_teast else 2) + sum(compute_n3(*factor) for factor in factors)
        time_tables = [self.times, self.extra_table] if self.is_teast else [self.times]
        time_penalty = compute_n3(*(half for table in time_tables for half in table.diff(dim=0).chunk(2, 1)))
        loss = F.cross_entropy(scores, facts[:, 2]) + self.n3_weight * norm_penalty + 0.01 * time_penalty
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    @torch.no_grad()
    def compute_ranks(self, facts: Tensor, known: dict[tuple[int, int, int], list[int]]) -> Tensor:
        ranks = []
        for batch in facts.split(500):
            scores, _ = self(batch)
            answers = scores.gather(1, batch[:, 2:3])
            for row, (subject, relation, _, time) in enumerate(batch.tolist()):
                scores[row, known[subject, relation, time]] = -math.inf
            ranks.append(1 + (scores >= answers).sum(1))
        return torch.cat(ranks).cpu()


def index_known_answers(facts: Tensor) -> dict[tuple[int, int, int], list[int]]:
    known = defaultdict(list)
    for subject, relation, answer, time in facts.tolist():
        known[subject, relation, time].append(answer)
    return known
