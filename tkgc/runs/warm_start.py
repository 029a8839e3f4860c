"""Starting training from another run's weights, matching entities, relations and times by name."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from tkgc.data.facts import TRAIN, Facts
from tkgc.data.tables.cells import normalize_names
from tkgc.data.time.timeline import UNDATED, find_nearest_steps
from tkgc.errors import TkgcError
from tkgc.log import log
from tkgc.models.base import BaseScorer
from tkgc.ranking.task import Task
from tkgc.runs.stages import Stage

# How much the probe graph adds to each count. An axis that grows by this much is indexed by that kind of id.
_PROBE_GROWTH = {"entities": 3, "relations": 2 * 5, "times": 7}


def move_seen_facts_to_train(facts: Facts, source: Task) -> Facts:
    """Return `facts` with no held-out fact that only the source run trained on, since its weights would leak it."""
    hashes = pd.Series(facts.compute_hashes())
    is_seen = hashes.isin(source.facts.get_split("train").compute_hashes()) & ~hashes.isin(hashes[facts.split == TRAIN])
    if not is_seen.any():
        return facts
    log.warning(f"warm start: {is_seen.sum():,} held-out facts were trained on by that run, so they move to train")
    return replace(facts, split=np.where(is_seen, TRAIN, facts.split).astype(np.int8))


def copy_weights(source: Stage, target: Stage) -> None:
    """Copy the learned tensors of `source` into `target`. Rows for new names keep their initial values."""
    source_tensors = _get_learned_tensors(source.scorer)
    probe_tensors = _get_learned_tensors(_create_probe(target))
    source_ids = _match_ids(source.task, target.task)
    skipped = []
    for name, tensor in _get_learned_tensors(target.scorer).items():
        if name not in source_tensors or not _copy_tensor(
            source_tensors[name], tensor, probe_tensors[name], source_ids
        ):
            skipped.append(name)
    if len(skipped) == len(probe_tensors) > 0:
        raise TkgcError(f"no weight of the warm-start run fits {target.config.model} with these settings")
    if skipped:
        log.warning(f"warm start: these weights have another shape, and start afresh: {', '.join(skipped)}")


def _get_learned_tensors(scorer: BaseScorer) -> dict[str, Tensor]:
    """Return the parameters and batch-norm statistics. Other buffers describe the data that the model was built on."""
    tensors: dict[str, Tensor] = dict(scorer.named_parameters())
    for name, module in scorer.named_modules():
        if getattr(module, "track_running_stats", False) and isinstance(module, nn.Module):
            tensors |= dict(module.named_buffers(name))
    return tensors


def _create_probe(stage: Stage) -> BaseScorer:
    """Build the model on a slightly larger graph, since a size alone cannot show what an axis is indexed by."""
    graph = stage.task.graph
    added_steps = graph.steps[0] - torch.arange(_PROBE_GROWTH["times"], 0, -1)
    probe_graph = replace(
        graph,
        entities=graph.entities + _PROBE_GROWTH["entities"],
        relations=graph.relations + _PROBE_GROWTH["relations"],
        steps=torch.cat([added_steps, graph.steps]),
        dates=torch.cat([graph.dates[:1].expand(len(added_steps), -1), graph.dates]),
        entity_names=graph.entity_names + graph.entity_names[:1] * _PROBE_GROWTH["entities"],
        relation_names=graph.relation_names + graph.relation_names[:1] * (_PROBE_GROWTH["relations"] // 2),
    )
    return stage.create_scorer(probe_graph)


def _match_ids(source: Task, target: Task) -> dict[int, tuple[int, Tensor]]:
    """By probe growth: the source's count, and the source id of each target id or -1."""

    def match_names(source_names: list[str], target_names: list[str]) -> np.ndarray:
        ids = pd.Series(range(len(source_names)), normalize_names(source_names)).groupby(level=0).first()
        return ids.reindex(normalize_names(target_names), fill_value=-1).to_numpy()

    relations = match_names(source.facts.relations, target.facts.relations)
    reciprocals = np.where(relations < 0, -1, relations + len(source.facts.relations))
    times = np.full(len(target.steps), -1)
    if source.facts.calendar == target.facts.calendar:  # a new step starts from the nearest trained one
        times = find_nearest_steps(source.steps, source.timeline.to_steps(target.timeline.to_times(target.steps)))
        times[(target.steps == UNDATED) != (source.steps[times] == UNDATED)] = -1
    matches = {
        _PROBE_GROWTH["entities"]: (source.graph.entities, match_names(source.facts.entities, target.facts.entities)),
        _PROBE_GROWTH["relations"]: (source.graph.relations, np.concatenate([relations, reciprocals])),
        _PROBE_GROWTH["relations"] // 2: (len(source.facts.relations), relations),
        _PROBE_GROWTH["times"]: (source.graph.times, times),
    }
    return {growth: (count, torch.tensor(ids)) for growth, (count, ids) in matches.items()}


@torch.no_grad()
def _copy_tensor(source: Tensor, target: Tensor, probe: Tensor, source_ids: dict[int, tuple[int, Tensor]]) -> bool:
    """Copy `source` into `target`, remapping each axis that is indexed by ids. Return whether the shapes allow it."""
    if source.dim() != target.dim():
        return False
    is_matched = torch.ones_like(target, dtype=torch.bool)
    for axis, size in enumerate(target.shape):
        count, ids = source_ids.get(probe.shape[axis] - size, (size, torch.arange(size)))
        if source.shape[axis] != count or len(ids) != size:
            return False
        source = source.index_select(axis, ids.clamp_min(0))
        is_matched &= (ids >= 0).view(-1, *[1] * (target.dim() - axis - 1))
    target.copy_(source.where(is_matched, target))
    return True
