"""echo together with an embedding model, its partner, as in `echo+ltgq`. docs/echo.md explains the three stages.

    f = a(query) · x + b(query) · y + gate(x, y, ...), the last term for the best candidates only

x and y are the log-probabilities that echo and the partner give a candidate.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tkgc.data.facts import TRAIN
from tkgc.data.splits import split_facts
from tkgc.data.time.timeline import find_nearest_steps
from tkgc.errors import TkgcError
from tkgc.models.base import BaseScorer, ScoreCandidates, select_candidates
from tkgc.models.inputs import Queries, TrainingGraph
from tkgc.models.masked_scorer import MaskedScorer
from tkgc.models.ops.history_view import HistoryView
from tkgc.models.scorer import embedding
from tkgc.ranking.task import Task
from tkgc.runs.setting_names import TRAINING_NAMES, SettingNames, add_prefix, remove_prefix
from tkgc.settings import Constraint

PART_NAMES = ("echo", "partner")
GATE_TRAINING_SETTINGS = {"training.negatives": 0, "training.sparse_updates": False}  # the gate scores all entities

_SHORTLIST = 48
_RELATION_WIDTH = 4
_HIDDEN_WIDTH = 32
_QUERY_FEATURE_COUNT = 7
_CANDIDATE_FEATURE_COUNT = 6
_FEATURE_SCALE = 0.2  # brings log-probabilities to about unit size
_MASK_MARGIN = 30.0


@dataclass(frozen=True)
class GateSettings:
    """A combination's own setting: the fraction of the training facts that the gate learns from."""

    held_out: Annotated[float, Constraint(lambda value: 0 < value < 1, "above 0 and below 1")] = 0.1


def distribute_overrides(names: SettingNames, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `overrides` with each bare name repeated for every part that has it, and `gate.NAME` as the gate's."""
    values: dict[str, Any] = {}
    for name, value in overrides.items():
        is_table = isinstance(value, Mapping) and name in (*names.parts, "gate")
        values |= add_prefix(name, value) if is_table else {name: value}
    distributed: dict[str, Any] = {}
    for part_name, part in names.parts.items():
        accepted = {*part.own_names, *(f"training.{name}" for name in TRAINING_NAMES)}
        accepted |= set(TRAINING_NAMES) - names.model_names
        distributed |= add_prefix(part_name, {name: value for name, value in values.items() if name in accepted})
    part_only_names = names.model_names - set(names.own_names)
    rest = {
        name: value for name, value in values.items() if name not in part_only_names and not name.startswith("gate.")
    }
    return distributed | rest | remove_prefix("gate", values)


def split_tasks(task: Task, held_out: float, seed: int) -> tuple[Task, Task]:
    """Return the partner's task and the gate's. The partner memorizes its facts, so the gate learns from others."""
    # `seed + 1`, since a random split of the data cut the same ordering at seed 0.
    train = task.facts.get_split("train")
    is_kept = split_facts(train, (1 - held_out, held_out, 0), task.graph.forecasts, seed + 1) == TRAIN
    if is_kept.all():
        raise TkgcError("a combination needs at least two different training facts")
    return task.with_training_subset(is_kept), task.with_training_subset(~is_kept, task.steps)


class Combination(MaskedScorer):
    """The gate over `echo` and `partner`, which are trained first and stay frozen while the gate is."""

    has_entity_weights = True
    partner_times: Tensor

    def __init__(self, graph: TrainingGraph, echo: MaskedScorer, partner: BaseScorer, partner_steps: Tensor) -> None:
        super().__init__(graph)
        self.echo = echo
        self.partner = partner
        partner_times = torch.from_numpy(find_nearest_steps(partner_steps.numpy(), graph.steps.numpy()))
        self.register_buffer("partner_times", partner_times, persistent=False)
        self.relations = embedding(graph.relations, _RELATION_WIDTH, std=0.0)
        self.weights = nn.Linear(_RELATION_WIDTH + _QUERY_FEATURE_COUNT, 2)
        input_count = self.weights.in_features + _CANDIDATE_FEATURE_COUNT
        self.gate = nn.Sequential(nn.Linear(input_count, _HIDDEN_WIDTH), nn.SiLU(), nn.Linear(_HIDDEN_WIDTH, 1))
        for name in ("weights.weight", "gate.2.weight"):  # it starts as a fixed blend
            nn.init.zeros_(self.get_parameter(name))
        self.weights.bias.data = torch.tensor([0.8, 0.2])

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.echo.eval()
        self.partner.eval()
        return self

    def embeddings(self) -> dict[str, Tensor]:
        return self.partner.embeddings()

    def score_relations(self, queries: Queries, objects: Tensor, relation_count: int) -> Tensor:
        return self.echo.with_store(self._store).score_relations(queries, objects, relation_count)

    def score_times(self, queries: Queries, objects: Tensor, times: Tensor, steps: Tensor) -> Tensor:
        return self.echo.with_store(self._store).score_times(queries, objects, times, steps)

    def estimate_floats_per_query(self, queries: Queries) -> int:
        return 6 * self.entity_count + self.echo.estimate_floats_per_query(queries)

    def compute_scores(self, queries: Queries, view: HistoryView, answers: Tensor | None = None) -> ScoreCandidates:
        # The partner has memorized the other answers, and they do not count against this one. It has not seen the
        # answer that the gate is trained on, though echo's index holds that too.
        is_known = view.get_answer_mask()  # [B, entities]
        if self.training and answers is not None:
            is_known[view.query_ids, answers] = False
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.training):
            x = _normalize_over_unknown(self.echo.compute_scores(queries, view)(None), is_known)
            y = self.compute_partner_scores(queries, x, is_known)
        scores = self.mix_scores(view, x, y, is_known)
        return partial(select_candidates, _mask_known(scores, is_known) if self.training else scores)

    def compute_partner_scores(self, queries: Queries, x: Tensor, is_known: Tensor) -> Tensor:
        """Return y. For an entity that was added after training, x is used instead."""
        trained_count = self.partner.entity_count
        subject = queries.subject.clamp_max(trained_count - 1)
        end = None if queries.end is None else self.partner_times[queries.end]
        with torch.no_grad():
            scores = self.partner(replace(queries, subject=subject, time=self.partner_times[queries.time], end=end))
        scores = F.pad(scores.to(x.dtype), (0, x.shape[1] - trained_count), value=-torch.inf)
        y = _normalize_over_unknown(scores, is_known)
        if trained_count == x.shape[1]:
            return y
        is_new_candidate = torch.arange(x.shape[1], device=x.device) >= trained_count
        return x.where((queries.subject >= trained_count).unsqueeze(1) | is_new_candidate, y)

    def mix_scores(self, view: HistoryView, x: Tensor, y: Tensor, is_known: Tensor) -> Tensor:
        """Return f [B, entities]. The gate adjusts the best unknown candidates of a fixed blend."""
        blend = _mask_known(x.detach().add(y.detach(), alpha=0.4), is_known)
        top = blend.topk(min(_SHORTLIST, x.shape[1])).indices.sort().values  # [B, S]
        top_x, top_y = x.gather(1, top), y.gather(1, top)
        probabilities = [scores.detach().exp().clamp_max(1) for scores in (top_x, top_y)]
        degrees = view.count_visible_facts(view.query_ids.unsqueeze(1), top).to(x.dtype).log1p()
        subject_degree = view.count_visible_facts(view.query_ids, view.subject).to(x.dtype).log1p()

        statistics = [
            _FEATURE_SCALE * subject_degree,
            (probabilities[0] * probabilities[1]).sum(1),
            _FEATURE_SCALE * (probabilities[0] * degrees).sum(1),
            *(reduce(values, 1) for values in probabilities for reduce in (torch.amax, torch.sum)),
        ]
        query_features = torch.cat([torch.stack(statistics, 1), self.relations(view.relation)], 1)
        a, b = self.weights(query_features).split(1, 1)

        is_subject = (top == view.subject.unsqueeze(1)).to(x.dtype)
        columns = [_FEATURE_SCALE * top_x, _FEATURE_SCALE * top_y, *probabilities, _FEATURE_SCALE * degrees, is_subject]
        gate_inputs = torch.cat([torch.stack(columns, 2), query_features.unsqueeze(1).expand(-1, top.shape[1], -1)], 2)
        return (a * x).addcmul(b, y).scatter_add(1, top, self.gate(gate_inputs)[..., 0])


def _mask_known(scores: Tensor, is_known: Tensor) -> Tensor:
    return torch.where(is_known, scores.detach().amin(1, keepdim=True) - _MASK_MARGIN, scores)


def _normalize_over_unknown(scores: Tensor, is_known: Tensor) -> Tensor:
    """Return log-probabilities that sum to 1 over the candidates that are not known answers."""
    log_total = scores.masked_fill(is_known, -torch.inf).logsumexp(1, keepdim=True)
    return scores - log_total.nan_to_num(neginf=0.0)
