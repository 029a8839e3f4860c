"""A user's model, as it was when the benchmark and the search in this directory were stored."""

from torch import nn

import tkgc


class Diagonal(tkgc.Scorer):
    def __init__(self, graph, dim: int = 4):
        super().__init__()
        self.entities = nn.Embedding(graph.entities, dim)
        self.relations = nn.Embedding(graph.relations, dim)

    def encode(self, queries):
        return self.entities(queries.subject) * self.relations(queries.relation)
