"""From a config to the models that it trains in turn: one, or the two parts of a combination and then its gate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch.nn.parameter import is_lazy

from tkgc.backends import explain_pyg_layer_errors
from tkgc.errors import TkgcError
from tkgc.models import registry
from tkgc.models.base import BaseScorer
from tkgc.models.inputs import Queries, TrainingGraph
from tkgc.models.masked_scorer import MaskedScorer
from tkgc.ranking.task import Task
from tkgc.runs import combination
from tkgc.runs.config import RunConfig
from tkgc.runs.memory_estimate import check_memory_budget
from tkgc.training.trainer import use_seeded_rng

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Stage:
    """One model to train on `task`. `part` is empty for the last stage, whose model is the run's.

    `create_scorer` builds another such model for any training graph.
    """

    config: RunConfig
    task: Task
    scorer: BaseScorer
    create_scorer: Callable[[TrainingGraph], BaseScorer]
    part: str = ""


def create_model(model: str | type[BaseScorer], graph: TrainingGraph, **settings: Any) -> BaseScorer:
    """Return an untrained model, for a training loop of your own.

    Args:
        model: A model's name, import path or class.
        graph: The `graph` of a `Task`.
        settings: The model's settings. Those of its `quick` preset are the defaults.
    """
    if not isinstance(graph, TrainingGraph):
        raise TkgcError(f"graph must be the `graph` of a Task, not {type(graph).__name__}")
    config = RunConfig.create(registry.resolve_model_name(model), None, None, settings)
    if config.parts:
        raise TkgcError(f"{config.model} is trained in several stages, so it needs tkgc.train")
    return _create_scorer(config, graph)


def build_stages(config: RunConfig, task: Task, training_device: torch.device | None = None) -> list[Stage]:
    """Return the stages, untrained and on the CPU. A model that would not fit on `training_device` is refused."""

    def build_stage(stage_config: RunConfig, stage_task: Task, part: str = "") -> Stage:
        create_scorer = partial(_create_scorer, stage_config)
        if training_device is not None:
            check_memory_budget(create_scorer, stage_config, stage_task, training_device)
        return Stage(stage_config, stage_task, create_scorer(stage_task.graph), create_scorer, part)

    if not config.parts:
        return [build_stage(config, task)]
    partner_task, gate_task = combination.split_tasks(task, config.model_settings["held_out"], config.training.seed)
    first, partner = map(build_stage, config.parts, (task, partner_task), combination.PART_NAMES)

    def create_gate(graph: TrainingGraph) -> BaseScorer:
        with use_seeded_rng(config.training.seed, 0, _CPU):
            parts = cast(MaskedScorer, first.scorer), partner.scorer
            return combination.Combination(graph, *parts, partner_task.graph.steps)

    return [first, partner, Stage(config, gate_task, create_gate(task.graph), create_gate)]


def _create_scorer(config: RunConfig, graph: TrainingGraph) -> BaseScorer:
    model_class: Any = registry.find_model(config.model)
    with use_seeded_rng(config.training.seed, 0, _CPU), explain_pyg_layer_errors():
        scorer = model_class(graph, **config.model_settings)
        if any(map(is_lazy, scorer.parameters())):  # layers with an input width of -1 get their shapes from a call
            subject, relation, _, time, _ = graph.facts[graph.facts[:, 3].argsort()[-2:]].T
            with torch.no_grad():
                scorer.eval()(Queries(subject, relation, time).with_steps(graph.steps))
    return scorer.train()
