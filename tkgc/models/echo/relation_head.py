"""echo's answer to "which relation?": from the nearby facts of the pair, of the subject and of the object."""

import torch
from torch import Tensor, nn

from tkgc.models.echo.features import SparseFeatures, scale_sums
from tkgc.models.echo.weights import BUCKET_TABLE, clamp_smoothly, create_decay_curves, to_buckets
from tkgc.models.ops.fact_index import KeyName
from tkgc.models.ops.history_view import HistoryView
from tkgc.models.ops.indexing import gather_last

_HEAD_COUNT = 6
_WIDTH = 48
_PAIR_WINDOW = 96
_ENTITY_WINDOW = 24


class RelationProfile(nn.Module):
    """Summarizes the `size` facts of a key that are nearest in time, by their relations."""

    def __init__(self, key_name: KeyName, size: int, relation_count: int) -> None:
        super().__init__()
        self.key_name = key_name
        self.size = size
        self.timing = nn.Parameter(create_decay_curves(_HEAD_COUNT))
        self.mixing = nn.Linear(_HEAD_COUNT, _WIDTH + 2)
        self.vectors = nn.Parameter(0.1 * torch.randn(relation_count, _WIDTH))

    def forward(self, view: HistoryView, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Return a summary [B, width], and votes [B, relations / 2] for the relations found and their reciprocals."""
        relation_count = len(self.vectors)
        facts, query, _ = view.find_nearest_facts(self.key_name, view.query_ids, keys, self.size)
        gaps = gather_last(view.index.first_step, facts) - gather_last(view.first_step, query)
        weights = gather_last(clamp_smoothly(self.timing, 12).exp(), to_buckets(gaps, BUCKET_TABLE.to(gaps.device)))
        cells, sums = SparseFeatures.sum_duplicates(query * relation_count + view.index.relation[facts], weights)
        gates, votes = self.mixing(scale_sums(sums).T).split([_WIDTH, 2], 1)  # [cells, width], [cells, 2]
        query, relation = cells // relation_count, cells % relation_count

        summary = gates.new_zeros(len(keys), _WIDTH).index_add_(
            0, query, gates * self.vectors.index_select(0, relation)
        )
        forward_count = relation_count // 2
        votes = votes[:, 0].where(relation < forward_count, votes[:, 1])
        vote_sums = votes.new_zeros(len(keys) * forward_count)
        vote_sums.index_add_(0, query * forward_count + relation % forward_count, votes)
        return summary, vote_sums.view(len(keys), forward_count)


class RelationHead(nn.Module):
    """Scores every relation between a subject and an object at a time."""

    def __init__(self, relation_count: int) -> None:
        super().__init__()
        self.pair = RelationProfile("subject_object", _PAIR_WINDOW, relation_count)
        self.subject = RelationProfile("subject", _ENTITY_WINDOW, relation_count)
        self.object = RelationProfile("subject", _ENTITY_WINDOW, relation_count)
        self.hidden = nn.Sequential(nn.Linear(3 * _WIDTH, 2 * _WIDTH), nn.LayerNorm(2 * _WIDTH), nn.ReLU())
        self.output = nn.Linear(2 * _WIDTH, relation_count // 2 + 3)

    def forward(self, view: HistoryView, objects: Tensor) -> Tensor:
        """Return the scores [B, relations / 2] for the queries of `view` with `objects` [B]."""
        pair_keys = view.index.compute_keys("subject_object", view.subject, view.relation, objects)
        profiles = self.pair(view, pair_keys), self.subject(view, view.subject), self.object(view, objects)
        summaries, votes = zip(*profiles, strict=True)
        output = self.output(self.hidden(torch.cat(summaries, 1)))
        vote_weights = 2 * output[:, -3:].sigmoid()
        return output[:, :-3] + (torch.stack(votes, 2) * vote_weights.unsqueeze(1)).sum(2)

    def compute_loss(self, view: HistoryView, objects: Tensor) -> Tensor:
        """Return the cross-entropy of the queries' own relations, whose facts `view` hides."""
        return nn.functional.cross_entropy(self(view, objects), view.relation)
