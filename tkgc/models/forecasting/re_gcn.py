"""RE-GCN. Li et al., "Temporal Knowledge Graph Reasoning Based on Evolutional Representation Learning", SIGIR 2021.

Entity and relation vectors evolve over the last few snapshots, and a ConvTransE decoder scores from the final ones.
"""

import math
import re
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tkgc.backends import import_pyg
from tkgc.log import log
from tkgc.models.graph_scorer import GraphScorer
from tkgc.models.history import GraphHistory
from tkgc.models.inputs import Queries, TrainingGraph
from tkgc.models.registry import register
from tkgc.settings import Fraction, Size, Weight

pyg = import_pyg()

_NEGATIVE_SLOPE = 11 / 48  # the mean slope of a randomized ReLU
_DEGREES_PER_SNAPSHOT = 10


class State(NamedTuple):
    """The entity vectors [entities, dim] before and after each snapshot, and the final relation vectors."""

    entity_history: list[Tensor]
    relations: Tensor
    candidates: Tensor


@register("re-gcn")
class REGCN(GraphScorer):
    """A recurrent graph network, in stock PyG layers.

    Args:
        graph: The training graph.
        dim: The width of entity and relation vectors.
        snapshot_count: The number of recent steps that are read.
        layer_count: The number of graph layers for each snapshot.
        channels: The number of the decoders' convolution channels.
        dropout: The dropout rate of the layers and decoders.
        static_graph: Whether entities start from the words of their names, as "Police" and "India" in "Police (India)".
        relation_weight: The share of the loss that predicts relations.
        static_weight: The weight of the penalty that keeps evolved vectors near the static ones.
    """

    def __init__(
        self,
        graph: TrainingGraph,
        dim: Size = 200,
        snapshot_count: Size = 3,
        layer_count: Size = 2,
        channels: Size = 50,
        dropout: Fraction = 0.2,
        static_graph: bool = False,
        relation_weight: Fraction = 0.3,
        static_weight: Weight = 0.5,
    ) -> None:
        super().__init__(graph)
        self.snapshot_count = snapshot_count
        self.relation_weight = relation_weight
        self.static_weight = static_weight if static_graph else 0.0
        self.entities = WordEncoder(graph.entity_names, dim) if static_graph else nn.Embedding(graph.entities, dim)
        self.relations = nn.Embedding(graph.relations, dim)
        self.relation_cell = nn.GRUCell(2 * dim, dim)
        self.layers = nn.ModuleList(SnapshotLayer(dim, dropout) for _ in range(layer_count))
        self.gate = nn.Linear(dim, dim)
        self.entity_decoder = ConvTransE(dim, channels, dropout)
        self.relation_decoder = ConvTransE(dim, channels, dropout)
        nn.init.xavier_normal_(self.relations.weight)
        nn.init.xavier_uniform_(self.gate.weight, gain=math.sqrt(2))
        nn.init.zeros_(self.gate.bias)

    def start_epoch(self, epoch: int) -> None:
        if epoch == 1 and not self.forecasts:
            log.warning("re-gcn is a forecaster; in completion it reads all facts as one graph, and ignores time")

    def encode_history(self, history: GraphHistory) -> State:
        snapshots = history.get_snapshots(self.snapshot_count) if self.forecasts else [history.get_edges()]
        entity_history = [F.normalize(self.entities.weight)]
        relations = self.relations.weight
        for snapshot in snapshots:
            entities = hidden = entity_history[-1]
            context = self._pool_entities_by_relation(entities, snapshot)
            relations = F.normalize(self.relation_cell(torch.cat([self.relations.weight, context], 1), relations))
            for layer in self.layers:
                hidden = layer(hidden, relations, snapshot)
            entity_history.append(entities.lerp(F.normalize(hidden), self.gate(entities).sigmoid()))
        return State(entity_history, relations, F.normalize(entity_history[-1]).tanh())

    def score_queries(self, state: State, queries: Queries) -> Tensor:
        encoded = self.entity_decoder(state.candidates[queries.subject], state.relations[queries.relation])
        return encoded @ state.candidates.T

    def compute_loss(self, queries: Queries, answers: Tensor) -> dict[str, Tensor]:
        state = self.encode_history(self.get_history(queries))
        encoded_pairs = self.relation_decoder(state.candidates[queries.subject], state.candidates[answers])
        terms = {
            "entity_loss": (1 - self.relation_weight) * F.cross_entropy(self.score_queries(state, queries), answers),
            "relation_loss": self.relation_weight
            * F.cross_entropy(encoded_pairs @ state.relations.T, queries.relation),
        }
        if self.static_weight:
            terms["static_loss"] = self.static_weight * _compute_angle_penalty(state.entity_history)
        return terms

    def embeddings(self) -> dict[str, Tensor]:
        return {"entities": self.entities.weight, "relations": self.relations.weight}

    def _pool_entities_by_relation(self, entities: Tensor, snapshot: Any) -> Tensor:
        """Return the mean [relations, dim] of the distinct entities of each relation, shared with its reciprocal."""
        forward_count = self.relation_count // 2
        pairs = (snapshot.edge_type % forward_count * self.entity_count + snapshot.edge_index[0]).unique()
        relation, entity = pairs // self.entity_count, pairs % self.entity_count
        return pyg.utils.scatter(entities[entity], relation, dim_size=forward_count, reduce="mean").repeat(2, 1)


class SnapshotLayer(nn.Module):
    """Averages subject + relation over each entity's incoming edges. An entity without edges has its own weights."""

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.convolution = pyg.nn.SAGEConv(dim, dim, aggr="mean", bias=False)
        self.idle = nn.Linear(dim, dim, bias=False)
        self.dropout = nn.Dropout(dropout)
        for weight in self.parameters():
            nn.init.xavier_uniform_(weight, gain=math.sqrt(2))

    def forward(self, entities: Tensor, relations: Tensor, snapshot: Any) -> Tensor:
        subject, object_ = snapshot.edge_index
        active, target = object_.unique(return_inverse=True)
        # Each edge is a source node of a bipartite graph, so that its message can include its relation.
        messages = entities[subject] + relations[snapshot.edge_type]
        edge_index = torch.stack([torch.arange(len(target), device=target.device), target])
        updated = self.convolution((messages, entities[active]), edge_index)
        return self.dropout(F.leaky_relu(self.idle(entities).index_copy(0, active, updated), _NEGATIVE_SLOPE))


class WordEncoder(nn.Module):
    """Entity vectors from one R-GCN layer over the static graph, which links "A (B)" to the words A and B."""

    edge_index: Tensor
    edge_type: Tensor

    def __init__(self, names: list[str], dim: int) -> None:
        super().__init__()
        word_ids: dict[str, int] = {}
        links = []
        for entity, name in enumerate(names):
            match = re.fullmatch(r"(.+?)[ _]*\((.+)\)", name)
            for link_type, word in enumerate(match.groups()) if match else [(2, name)]:
                links.append((word_ids.setdefault(word, len(word_ids)), entity, link_type))
        self.register_buffer("edge_index", torch.tensor(links).T[:2], persistent=False)
        self.register_buffer("edge_type", torch.tensor(links).T[2], persistent=False)
        self.entity_count = len(names)
        self.words = nn.Parameter(nn.init.xavier_normal_(torch.empty(len(word_ids), dim)))
        block_count = dim // math.gcd(dim, 2)
        self.convolution = pyg.nn.RGCNConv(dim, dim, 3, num_blocks=block_count, root_weight=False, bias=False)

    @property
    def weight(self) -> Tensor:
        """The vectors [entities, dim], as `nn.Embedding` has them."""
        targets = self.words.new_empty(self.entity_count, 0)
        return F.leaky_relu(self.convolution((self.words, targets), self.edge_index, self.edge_type), _NEGATIVE_SLOPE)


class ConvTransE(nn.Module):
    """Encodes two vectors [B, dim] as one, by a convolution over them as two channels."""

    def __init__(self, dim: int, channels: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.BatchNorm1d(2), nn.Dropout(dropout)),
            *(nn.Conv1d(2, channels, 3, padding=1), nn.BatchNorm1d(channels), nn.ReLU(), nn.Dropout(dropout)),
            *(nn.Flatten(), nn.Linear(channels * dim, dim), nn.Dropout(dropout), nn.BatchNorm1d(dim), nn.ReLU()),
        )

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.layers(torch.stack([first, second], 1))


def _compute_angle_penalty(entity_history: list[Tensor]) -> Tensor:
    """After i snapshots, an entity may have turned by 10·i degrees from its static vector without penalty."""
    static, *evolved = entity_history
    penalty = static.new_zeros(())
    for count, entities in enumerate(evolved, 1):
        min_cosine = math.cos(math.radians(_DEGREES_PER_SNAPSHOT * count))
        penalty = penalty + (min_cosine - (static * F.normalize(entities)).sum(1)).relu().sum()
    return penalty
