"""echo's first stage: following facts outward from the subject, to find candidates and their features."""

import torch
from torch import Tensor, nn

from tkgc.models.echo.features import SparseFeatures, scale_counts, scale_sums
from tkgc.models.echo.weights import BatchContext, FactWeights
from tkgc.models.ops.fact_index import KeyName
from tkgc.models.ops.indexing import gather_last
from tkgc.models.ops.segments import select_top_in_segments, sum_contiguous_segments

_MAX_LOG_GATE = 8


class Window(nn.Module):
    """Looks up and weighs the `size` facts of a key that are nearest in time to the query."""

    def __init__(self, key_name: KeyName, size: int, relations: int, dim: int, heads: int, has_intervals: bool) -> None:
        super().__init__()
        self.key_name = key_name
        self.size = size
        self.heads = heads
        self.weights = FactWeights(relations, dim, heads, has_intervals, is_typed="relation" not in key_name)

    def sum_by_object(
        self, context: BatchContext, query: Tensor, keys: Tensor, gates: Tensor | None = None
    ) -> tuple[SparseFeatures, Tensor]:
        """Return the weights summed for each query and object, and each key's number of facts [L].

        `query` and `keys` [L] are the lookups, and `gates` [heads, L] scale their weights.
        """
        index = context.view.index
        facts, lookups, totals = context.view.find_nearest_facts(self.key_name, query, keys, self.size)
        query = gather_last(query, lookups)
        weights = self.weights(context, query, facts)
        if gates is not None:
            weights = weights * gather_last(gates, lookups)
        candidate_keys = gather_last(index.object, facts).add_(query, alpha=index.entity_count)
        return SparseFeatures.sum_duplicates(candidate_keys, weights), totals

    def summarize(self, context: BatchContext, query: Tensor, keys: Tensor) -> Tensor:
        """Return features [heads + 1, L] of each lookup: its summed weights, and its key's number of facts."""
        facts, lookups, totals = context.view.find_nearest_facts(self.key_name, query, keys, self.size)
        weights = self.weights(context, gather_last(query, lookups), facts)
        sums = sum_contiguous_segments(weights, totals.clamp_max(self.size))
        return torch.cat([scale_sums(sums), scale_counts(totals, sums.dtype).unsqueeze(0)])


class Hop(nn.Module):
    """Continues from the `beam` strongest entities: along any of their facts, and along the query's relation."""

    def __init__(self, beam: int, input_count: int, dim: int, onward: Window, peers: Window) -> None:
        super().__init__()
        self.beam = beam
        self.onward = onward
        self.peers = peers
        self.gate = nn.Linear(input_count + 1 + dim, onward.heads + peers.heads)

    def forward(self, context: BatchContext, frontier: SparseFeatures) -> tuple[SparseFeatures, SparseFeatures]:
        """Return the candidates that are reached along any relation, and along the query's."""
        view = context.view
        query = frontier.keys // view.index.entity_count
        entity = frontier.keys % view.index.entity_count
        degree = scale_counts(view.count_visible_facts(query, entity), frontier.values.dtype)
        strength = (frontier.values.sum(0) + 1e-6).log()
        # A hub is connected to everything, so a path through it is weaker evidence.
        priority = (strength - degree).where(entity != view.subject[query], -torch.inf)
        selected = select_top_in_segments(query, priority, self.beam)
        query, entity, degree = query[selected], entity[selected], degree[selected]

        relation_vectors = gather_last(context.relation_vectors.T, context.relation_rows[query])
        features = torch.cat(
            [scale_sums(gather_last(frontier.values, selected)), degree.unsqueeze(0), relation_vectors]
        )
        prior = gather_last(strength, selected) / 2 - 0.8 * degree - 1
        gates = (self.gate(features.T).T / 2 + prior).clamp_max(_MAX_LOG_GATE).exp()
        onward_gates, peer_gates = gates.split([self.onward.heads, self.peers.heads])

        peer_keys = view.index.compute_keys("subject_relation", entity, view.relation[query])
        onward, _ = self.onward.sum_by_object(context, query, entity, onward_gates)
        peers, _ = self.peers.sum_by_object(context, query, peer_keys, peer_gates)
        return onward, peers
