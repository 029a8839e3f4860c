"""echo's heads for relations and times learn from a fact exactly as if it had been deleted."""

import numpy as np
import pandas as pd
import pytest
import torch

import tkgc
from tests.helpers import create_intervals
from tkgc.models.echo.time_head import HiddenFacts
from tkgc.models.inputs import UNDATED_STEP
from tkgc.models.ops.history_view import HistoryView


@pytest.mark.parametrize("has_intervals", [False, True])
def test_training_scores_equal_those_without_the_fact(has_intervals):
    facts = create_intervals(size=90, entities=9) if has_intervals else tkgc.demo(entities=8, facts=120, days=12)
    facts = facts.take(np.r_[np.arange(len(facts)), np.arange(0, len(facts), 2)])  # half of them twice
    task = tkgc.Task(facts, tkgc.TimeSettings(granularity="year" if has_intervals else "day"))
    echo = tkgc.create_model("echo", task.graph).double().requires_grad_(False)
    train = facts.get_split("train")
    rows = task.graph.facts[: len(train)]
    batch = rows[::9]
    queries, objects = tkgc.BatchSampler(echo, task).create_batch(batch)
    index = echo.create_view(queries).index
    view = HistoryView(index, queries, objects=objects)
    steps = index.event_steps[index.event_steps != UNDATED_STEP]
    relation_scores = echo.relation_head(view, objects)
    time_scores = echo.time_head(index, batch[:, :3], steps, HiddenFacts.from_view(view))
    for row, fact in enumerate(batch):
        without = task.attach_history(echo, train.take((rows != fact).any(1).numpy()))
        inputs = queries[row : row + 1], objects[row : row + 1]
        torch.testing.assert_close(relation_scores[row], without.score_relations(*inputs, len(facts.relations))[0])
        torch.testing.assert_close(time_scores[row], without.score_times(*inputs, steps, steps)[0])


def test_heads_learn_that_a_question_gets_its_reply_two_steps_later():
    random = np.random.default_rng(0)
    rows = []
    for _ in range(400):
        (first, second), topic, step = random.choice(60, 2, replace=False), random.integers(4), random.integers(40)
        rows += [(f"e{first}", f"asks {topic}", f"e{second}", step)]
        rows += [(f"e{second}", f"answers {topic}", f"e{first}", step + 2)]
    frame = pd.DataFrame(rows, columns=["subject", "relation", "object", "time"])
    run = tkgc.train("echo", frame, dim=8, hops=1, epochs=6, progress=False)
    assert tkgc.evaluate(run, target="relation").mrr > 0.7  # 0.34 by chance
    assert tkgc.evaluate(run, target="time").mrr > 0.6  # 0.10 by chance
