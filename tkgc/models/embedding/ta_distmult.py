"""TA-DistMult. García-Durán, Dumančić and Niepert, "Learning Sequence Encoders for Temporal Knowledge Graph
Completion", EMNLP 2018.

    f = ⟨s, LSTM(r, four digits of the year, the month, two digits of the day), o⟩

The LSTM has sigmoid gates and no tanh.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tkgc.models.algebra import dropout
from tkgc.models.ops.kernels import deduplicate_ids, restore_duplicates
from tkgc.models.registry import register
from tkgc.models.scorer import Queries, Scorer, TrainingGraph, embedding
from tkgc.settings import Fraction, Size

# The vocabulary: 10 year digits, 13 months (0 is unknown) and 10 day digits.
_MONTH_OFFSET = 10
_DAY_OFFSET = 23
_TOKEN_COUNT = 33


@register("ta-distmult")
class TADistMult(Scorer):
    """DistMult whose relation vector is an LSTM's encoding of the relation and the date.

    Args:
        graph: The training graph.
        dim: The dimension of the embeddings and of the LSTM state.
        dropout: The dropout probability of the query vector.
    """

    date_tokens: Tensor

    def __init__(self, graph: TrainingGraph, dim: Size = 100, dropout: Fraction = 0.2) -> None:
        super().__init__()
        year, month, day = graph.dates.T
        year_digits = [year.abs() // divisor % 10 for divisor in (1000, 100, 10, 1)]
        tokens = [*year_digits, _MONTH_OFFSET + month, _DAY_OFFSET + day // 10, _DAY_OFFSET + day % 10]
        self.register_buffer("date_tokens", torch.stack(tokens, 1), persistent=False)  # [T, 7]
        self.entities = embedding(graph.entities, dim, std=0.2, sparse=True)
        self.relations = embedding(graph.relations, dim, std=1.0)
        self.tokens = embedding(_TOKEN_COUNT, dim, std=0.2)
        self.from_input = nn.Linear(dim, 4 * dim)
        self.from_state = nn.Linear(dim, 4 * dim, bias=False)
        # A large forget-gate bias retains the relation over the seven date tokens.
        nn.init.constant_(self.from_input.bias[dim : 2 * dim], 3.0)
        self.dropout = dropout

    def encode(self, queries: Queries) -> Tensor:
        time_count = len(self.date_tokens)
        pair_keys, inverse = deduplicate_ids(queries.relation * time_count + queries.time)  # [P]
        relation_inputs = self.from_input(self.relations(pair_keys // time_count))  # [P, 4 dim]
        token_inputs = self.from_input(self.tokens.weight).float()
        date_inputs = F.embedding(self.date_tokens[pair_keys % time_count].T, token_inputs)  # [7, P, 4 dim]

        state, cell = _run_lstm_step(relation_inputs, 0.0)
        for inputs in date_inputs:
            state, cell = _run_lstm_step(inputs + self.from_state(state), cell)
        query = self.entities(queries.subject) * restore_duplicates(state, inverse)
        return dropout(query, self.dropout, self.training)


def _run_lstm_step(inputs: Tensor, cell: Tensor | float) -> tuple[Tensor, Tensor]:
    input_gate, forget_gate, output_gate, update = inputs.chunk(4, -1)
    next_cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * update
    return output_gate.sigmoid() * next_cell, next_cell
