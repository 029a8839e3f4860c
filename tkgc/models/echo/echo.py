"""echo scores a candidate from the facts near the query, and has no weight for any entity or time.

f = slope(query) · log(1 + facts of o)
    + first(features)                                   for the candidates that a search from s reaches
    + second(features, the facts of o and of the pair)  for the best of those
"""

from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from tkgc.models.base import ScoreCandidates
from tkgc.models.echo.features import SparseFeatures, scale_counts, scale_sums
from tkgc.models.echo.relation_head import RelationHead
from tkgc.models.echo.search import Hop, Window
from tkgc.models.echo.time_head import TimeHead
from tkgc.models.echo.weights import BUCKET_COUNT, BatchContext, to_buckets
from tkgc.models.inputs import UNDATED_STEP, Queries, TrainingGraph
from tkgc.models.masked_scorer import MaskedScorer
from tkgc.models.ops.history_view import HistoryView
from tkgc.models.ops.indexing import gather_last
from tkgc.models.ops.segments import select_top_in_segments, sum_segments
from tkgc.models.registry import register
from tkgc.models.scorer import embedding
from tkgc.settings import Count, Size

_LENGTH_WIDTH = 8
# The heads are small, so they learn from a part of each batch.
_RELATION_BATCH_SIZE = 128
_TIME_BATCH_SIZE = 32
_MAX_TIME_SCORES = 2**15
_FLOATS_PER_FACT = 32


@register("echo")
class Echo(MaskedScorer):
    """tkgc's own model. docs/echo.md describes its stages.

    Args:
        graph: The training graph.
        dim: The width of relation vectors and hidden layers.
        heads: The number of weights that each fact gets.
        window: The number of the subject's facts that the search reads.
        popular: The number of facts of the query's relation that it reads.
        hops: The longest path from the subject to a candidate.
        beam: The number of entities from which each further hop continues.
        fan: The number of facts read for each of those entities.
        peers: The number of their facts with the query's relation.
        shortlist: The number of candidates that the second stage rescores.
        detail: The number of facts read for each of those candidates.
        simulates_horizon: In a multi-step forecast, whether training hides a random number of recent steps.
        slot_heads: Whether to train heads that rank relations and times. They share no weight with the rest.
    """

    has_entity_weights = False

    def __init__(
        self,
        graph: TrainingGraph,
        dim: Size = 32,
        heads: Size = 8,
        window: Size = 128,
        popular: Count = 64,
        hops: Size = 3,
        beam: Size = 12,
        fan: Size = 32,
        peers: Count = 8,
        shortlist: Size = 24,
        detail: Size = 16,
        simulates_horizon: bool = True,
        slot_heads: bool = True,
    ) -> None:
        super().__init__(graph)
        has_intervals = bool((graph.facts[:, 3] != graph.facts[:, 4]).any())
        narrow_heads = max(heads // 2, 1)
        wide = partial(Window, relations=graph.relations, dim=dim, heads=heads, has_intervals=has_intervals)
        narrow = partial(wide, heads=narrow_heads)
        self.horizon = graph.horizon if simulates_horizon else 1
        self.shortlist = shortlist
        self.facts_per_query = 2 * window + popular + (hops - 1) * beam * (fan + peers) + 3 * shortlist * detail

        # Attribute names are keys in stored weights.
        self.relations = embedding(graph.relations, dim, 0.3)
        self.lengths = embedding(BUCKET_COUNT, _LENGTH_WIDTH, 1.0)
        self.own = wide("subject", window)
        self.habits = narrow("subject_relation", max(window // 2, 1))
        self.popular = narrow("relation", popular)
        self.context = wide("subject", 2 * detail)
        self.hops = nn.ModuleList()
        for hop in range(hops - 1):
            input_count = narrow_heads if hop else heads + narrow_heads
            self.hops.append(Hop(beam, input_count, dim, narrow("subject", fan), narrow("subject_relation", peers)))
        self.pair = wide("subject_object", detail)
        self.activity = wide("subject", detail)
        self.role = narrow("subject_relation", max(detail // 4, 1))

        self.query_widths = [dim, 2 * dim, 1, 1]  # biases of the two stages, slope and threshold
        self.of_query = create_mlp(dim + heads + 3 + _LENGTH_WIDTH, 2 * dim, sum(self.query_widths))
        feature_count = heads + 2 * narrow_heads * hops + 2
        self.first_in = nn.Linear(feature_count, dim, bias=False)
        self.first_out = nn.Linear(dim + feature_count, 1, bias=False)
        self.second_in = nn.Linear(dim + feature_count + 2 * heads + narrow_heads + 4, 2 * dim)
        self.rivals = nn.Linear(2 * dim, 2 * dim)
        self.second_out = create_mlp(2 * dim, 2 * dim, 1)
        # Initially, all evidence raises a candidate's score and the second stage changes nothing.
        nn.init.constant_(self.first_out.weight[:, dim:], 0.2)
        nn.init.zeros_(self.second_out.get_parameter("2.weight"))
        self.horizons = embedding(BUCKET_COUNT, _LENGTH_WIDTH, 0.3) if self.horizon > 1 else None
        self.relation_head = RelationHead(graph.relations) if slot_heads and graph.relations > 2 else None
        is_dated = graph.times > 2 and not graph.forecasts  # the time head reads both sides of a candidate step
        self.time_head = TimeHead(graph.relations, has_intervals) if slot_heads and is_dated else None

    def compute_loss(self, queries: Queries, answers: Tensor) -> dict[str, Tensor]:
        terms = {"entity_loss": cast(Tensor, super().compute_loss(queries, answers))}
        queries, objects = _to_forward_facts(queries.with_steps(self._time_steps), answers, self.relation_count)
        index = self._store.get_index(self.device)
        if self.relation_head is not None:
            rows = slice(_RELATION_BATCH_SIZE)
            view = HistoryView(index, queries[rows], objects=objects[rows])
            terms["relation_loss"] = self.relation_head.compute_loss(view, objects[rows])
        if self.time_head is not None:
            rows = slice(_TIME_BATCH_SIZE)
            view = HistoryView(index, queries[rows], objects=objects[rows])
            terms["time_loss"] = self.time_head.compute_loss(view, objects[rows])
        return terms

    def score_relations(self, queries: Queries, objects: Tensor, relation_count: int) -> Tensor:
        if self.relation_head is None:
            return super().score_relations(queries, objects, relation_count)
        queries = replace(queries.with_steps(self._time_steps), relation=torch.full_like(objects, -1))
        return self.relation_head(HistoryView(self._store.get_index(self.device), queries, objects=objects), objects)

    def score_times(self, queries: Queries, objects: Tensor, times: Tensor, steps: Tensor) -> Tensor:
        if self.time_head is None:
            return super().score_times(queries, objects, times, steps)
        triples = torch.stack([queries.subject, queries.relation, objects], 1)
        index = self._store.get_index(self.device)
        batch_size = max(_MAX_TIME_SCORES // len(steps), 1)
        return torch.cat([self.time_head(index, batch, steps) for batch in triples.split(batch_size)])

    def embeddings(self) -> dict[str, Tensor]:
        return {"relations": self.relations.weight}

    def estimate_floats_per_query(self, queries: Queries) -> int:
        return _FLOATS_PER_FACT * self.facts_per_query

    def create_view(self, queries: Queries, excluded_rows: Tensor | None = None) -> HistoryView:
        """A multi-step query is moved back to the end of its history; in training, by a random distance."""
        if self.horizons is None:
            return super().create_view(queries, excluded_rows)
        queries = queries.with_steps(self._time_steps)
        if self.training:
            lead = torch.randint_like(queries.step, self.horizon)
        else:
            lead = (queries.step - self._store.get_index(self.device).steps[-1] - 1).clamp_min(0)
        lead = lead * (queries.step != UNDATED_STEP)
        end_step = None if queries.end_step is None else queries.end_step - lead
        return super().create_view(replace(queries, step=queries.step - lead, end_step=end_step), excluded_rows)

    def compute_scores(self, queries: Queries, view: HistoryView, answers: Tensor | None = None) -> ScoreCandidates:
        context = BatchContext.create(view, self.relations)
        (keys, features), counts = self.search_candidates(context)
        first_bias, second_bias, slope, threshold = self.encode_queries(context, queries, counts)
        slope = 1 + 0.4 * slope[0]
        query = keys // view.index.entity_count
        candidate = keys % view.index.entity_count

        degree = scale_counts(view.count_visible_facts(query, candidate), features.dtype)
        is_subject = (candidate == view.subject[query]).to(features.dtype)
        features = torch.cat([features, torch.stack([degree, is_subject])])
        hidden = self._compute_hidden(features, query, first_bias)  # [dim, K]
        hidden_weights, feature_weights = self.first_out.weight[0].split([len(hidden), len(features)])
        first_scores = hidden_weights @ hidden + feature_weights @ features - gather_last(threshold[0], query)

        scores = first_scores.detach() + degree * slope.detach()[query]
        top = select_top_in_segments(query, scores, self.shortlist)
        top_features = gather_last(features, top)
        # Computing the shortlist's hidden layer again is cheaper than the backward pass of a gather from [dim, K].
        top_features = torch.cat([self._compute_hidden(top_features, query[top], first_bias), top_features])
        second_scores = self.rescore(context, query[top], candidate[top], top_features, scores[top], second_bias)
        evidence = SparseFeatures(keys, first_scores.index_add(0, top, second_scores).unsqueeze(0))
        return partial(_add_popularity, view, slope, evidence)

    def _compute_hidden(self, features: Tensor, query: Tensor, bias: Tensor) -> Tensor:
        return gather_last(bias, query).addmm_(self.first_in.weight, features).relu_()

    def search_candidates(self, context: BatchContext) -> tuple[SparseFeatures, Tensor]:
        """Return the features of each candidate that is reached, and two counts [B, 2] that describe the subject."""
        view = context.view
        neighbours, _ = self.own.sum_by_object(context, view.query_ids, view.subject)
        past_answers, answer_counts = self.habits.sum_by_object(context, view.query_ids, view.keys)
        frontier = SparseFeatures.concatenate([neighbours, past_answers])
        parts = [frontier]
        for hop in self.hops:
            frontier, peer_answers = hop(context, frontier)
            parts += [frontier, peer_answers]
        parts.append(self.popular.sum_by_object(context, view.query_ids, view.relation)[0])
        features = SparseFeatures.concatenate([SparseFeatures(keys, scale_sums(sums)) for keys, sums in parts])
        neighbour_counts = (neighbours.keys // view.index.entity_count).bincount(minlength=len(view.query_ids))
        return features, torch.stack([answer_counts, neighbour_counts], 1)

    def encode_queries(self, context: BatchContext, queries: Queries, counts: Tensor) -> tuple[Tensor, ...]:
        """Return what each query contributes regardless of the candidate: tensors [width, B] of `query_widths`."""
        view = context.view
        timing = self.lengths(to_buckets(view.last_step - view.first_step, context.bucket_table))
        if self.horizons is not None:
            lead = queries.with_steps(self._time_steps).step - view.first_step
            timing = timing + self.horizons(to_buckets(lead.clamp_max(self.horizon - 1), context.bucket_table))
        inputs = [
            self.relations(view.relation),
            self.context.summarize(context, view.query_ids, view.subject).T,
            scale_counts(counts, timing.dtype),
            timing,
        ]
        return self.of_query(torch.cat(inputs, 1)).T.contiguous().split(self.query_widths)

    def rescore(
        self, context: BatchContext, query: Tensor, candidate: Tensor, features: Tensor, scores: Tensor, bias: Tensor
    ) -> Tensor:
        """Return the second stage's scores [S], from each shortlisted candidate's own facts and from the others."""
        view, index = context.view, context.view.index
        query_count = len(view.query_ids)
        relation = view.relation[query]
        reciprocal = (relation + index.relation_count // 2) % index.relation_count
        pair_keys = index.compute_keys("subject_object", view.subject[query], relation, candidate)
        role_keys = index.compute_keys("subject_relation", candidate, reciprocal)
        top_scores = scores.new_zeros(query_count).scatter_reduce_(0, query, scores, "amax", include_self=False)
        margins = scores - top_scores[query]
        inputs = [
            features,
            0.3 * margins.unsqueeze(0),
            self.pair.summarize(context, query, pair_keys),
            self.activity.summarize(context, query, candidate),
            self.role.summarize(context, query, role_keys),
        ]
        hidden = (self.second_in(torch.cat(inputs).T).T + gather_last(bias, query)).relu()  # [2 * dim, S]
        probabilities = margins.exp() / sum_segments(margins.exp(), query, query_count)[query]
        pooled = self.rivals(sum_segments(hidden * probabilities, query, query_count).T).T  # [2 * dim, B]
        return self.second_out((hidden + gather_last(pooled, query)).T)[:, 0]


def create_mlp(input_count: int, hidden_count: int, output_count: int) -> nn.Sequential:
    """Return a network with one hidden ReLU layer."""
    return nn.Sequential(nn.Linear(input_count, hidden_count), nn.ReLU(), nn.Linear(hidden_count, output_count))


def _to_forward_facts(queries: Queries, answers: Tensor, relation_count: int) -> tuple[Queries, Tensor]:
    """Return the queries and objects with each reciprocal turned back into its fact."""
    is_reciprocal = queries.relation >= relation_count // 2
    subject = answers.where(is_reciprocal, queries.subject)
    objects = queries.subject.where(is_reciprocal, answers)
    return replace(queries, subject=subject, relation=queries.relation % (relation_count // 2)), objects


def _add_popularity(view: HistoryView, slope: Tensor, evidence: SparseFeatures, ids: Tensor | None) -> Tensor:
    degrees = view.compute_degree_features(ids, partial(scale_counts, dtype=slope.dtype))  # [B, C]
    popularity = degrees * slope.unsqueeze(1) if slope.requires_grad else degrees.mul_(slope.unsqueeze(1))
    return evidence.add_to(popularity, ids, view.index.entity_count)
