"""Validation facts to fit probabilities on, for a run that may have none."""

import tempfile
from dataclasses import replace

from tkgc.data.facts import TRAIN
from tkgc.data.splits import split_facts
from tkgc.errors import TkgcError
from tkgc.log import log
from tkgc.models.base import BaseScorer
from tkgc.ranking.task import Task
from tkgc.runs.config import RunConfig

_SHARES = (90, 10, 0)


def create_validation(scorer: BaseScorer, task: Task, config: RunConfig) -> tuple[BaseScorer, Task]:
    """Return a model and a task whose validation facts it has not memorized.

    Without a validation split, a tenth of train is held out. A model with weights for each entity is then trained
    again without those facts.
    """
    facts = task.facts
    if facts.sizes["valid"]:
        return scorer, task
    split = facts.split.copy()
    try:
        split[split == TRAIN] = split_facts(facts.get_split("train"), _SHARES, task.graph.forecasts, seed=0)
    except TkgcError:  # a single time cannot be split chronologically
        return scorer, task
    facts = replace(facts, split=split)
    if not scorer.has_entity_weights or not facts.sizes["valid"]:
        return scorer, task.with_facts(facts)
    from tkgc.runs.train import train  # it imports the module of Run, which imports this one

    log.warning(f"the run has no validation split, so {config.model} is trained again on 90% to fit probabilities")
    with tempfile.TemporaryDirectory() as directory:
        run = train(
            config.model, facts, out=directory, device=str(scorer.device), test=False, progress=False, **config.settings
        )
    return run.scorer, run.task
