"""The contract that every model must meet. Call `check_scorer` from a test of your own model."""

import copy
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tkgc.data.demo import demo
from tkgc.data.facts import Facts
from tkgc.data.sources import read
from tkgc.models import registry
from tkgc.models.base import BaseScorer
from tkgc.models.inputs import Queries, TrainingGraph, move_undated_first
from tkgc.ranking.engine import BlockShape, compute_ranks
from tkgc.ranking.filters import Filter
from tkgc.ranking.precision import use_full_precision
from tkgc.runs.run import Run, load_run
from tkgc.runs.train import train
from tkgc.training.callbacks import Callback, TrainingState

type Formula = Callable[[Any, TrainingGraph, int, int, int, int], Tensor | float]

_DEFAULT_SETTINGS: dict[str, Any] = {
    "device": "cpu",
    "training.epochs": 4,
    "training.batch_size": 64,
    "training.precision": "float32",
}
_QUERY_COUNT = 12
_RELATIVE_TOLERANCE = 1e-4
_MAX_MEAN_RANK_FRACTION = 0.35


def check_scorer(
    model: str | type[BaseScorer], formula: Formula | None = None, data: Facts | None = None, **settings: Any
) -> Run:
    """Train briefly on a small graph, and raise an AssertionError for the first rule that the model breaks.

    A query's scores must not depend on the other queries, on the candidates that are scored with it, or on saving and
    loading, and a model with parameters must learn. A parameter that gets no gradient, and scores that ignore time,
    each give a warning.

    Args:
        model: A `Scorer` or `GraphScorer` class, or a model's name.
        formula: Your own definition of a score, `formula(scorer, graph, subject, relation, object, time)`. It is given
            a float64 copy of the trained model.
        data: The facts to train on. By default a small demo graph, split by time for a `GraphScorer`.
        settings: Settings for `train`.
    """
    name = registry.resolve_model_name(model)
    settings = _DEFAULT_SETTINGS | settings
    gradient_recorder = _GradientRecorder()
    with tempfile.TemporaryDirectory() as directory:
        facts = _create_demo(name) if data is None else data
        run = train(name, facts, out=directory, progress=False, callbacks=[gradient_recorder], **settings)
        losses = run.history["loss"]
        loaded_scorer = load_run(directory, settings["device"]).scorer
    scorer, graph = run.scorer, run.task.graph
    rows = _select_facts(graph).to(scorer.device)
    steps = move_undated_first(graph.steps).to(scorer.device)
    queries, answers = Queries(rows[:, 0], rows[:, 1], rows[:, 3]).with_steps(steps), rows[:, 2]
    with use_full_precision(scorer):
        scores = scorer(queries)
        _require(scores.shape == (len(queries), graph.entities), "scores must have the shape [queries, entities]")
        # scatter_add_ is not deterministic on a GPU.
        tolerance = 0.0 if scores.is_cpu else _get_tolerance(scores)
        _require((loaded_scorer(queries) - scores).abs().max() <= tolerance, "scores changed after saving and loading")
        _check_batch_independence(scorer, queries, scores)
        _check_scoring_paths(scorer, queries, answers, scores)
        if _ignores_time(scorer, queries, steps):
            warnings.warn(f"the scores of {name} ignore time: they are the same at every step", stacklevel=2)
    _check_block_shapes(scorer, queries.to("cpu"), answers.cpu(), scores.cpu())
    if formula is not None:
        _check_formula(scorer, graph, formula, rows[:_QUERY_COUNT].cpu(), scores.cpu())
    if gradient_recorder.names_without_gradient:
        names = ", ".join(gradient_recorder.names_without_gradient)
        warnings.warn(f"these parameters of {name} get no gradient: {names}", stacklevel=2)
    if losses.notna().all():
        rank_fraction = (scores >= scores.gather(1, answers.unsqueeze(1)))[:_QUERY_COUNT].float().mean()
        has_learned = losses.iloc[-1] < losses.iloc[0] and rank_fraction < _MAX_MEAN_RANK_FRACTION
        _require(has_learned, "it does not learn its training facts")
    return run


class _GradientRecorder(Callback):
    """Finds the parameters that no training step differentiated, other than the frozen parts of a combination."""

    def __init__(self) -> None:
        self.pending: dict[Tensor, str] = {}
        self.differentiated: set[Tensor] = set()
        self.initial_values: dict[Tensor, Tensor] = {}

    @property
    def names_without_gradient(self) -> list[str]:
        # A table whose gradient goes to a proxy calls no hook, but it changes.
        unhooked = [parameter for parameter in self.pending if parameter not in self.differentiated]
        return [self.pending[parameter] for parameter in unhooked if parameter.equal(self.initial_values[parameter])]

    def on_train_begin(self, state: TrainingState) -> None:
        self.hooks = []
        for name, parameter in state.model.named_parameters():
            if parameter.requires_grad and parameter not in self.pending:
                self.pending[parameter] = name
                self.initial_values[parameter] = parameter.detach().clone()
                self.hooks.append(parameter.register_post_accumulate_grad_hook(self.differentiated.add))

    def on_train_end(self) -> None:
        for hook in self.hooks:
            hook.remove()


def _create_demo(name: str) -> Facts:
    facts = demo(entities=24, facts=600, days=70)
    model_class = registry.find_model(name.partition("+")[0])
    reads_graphs = model_class.reads_history and not getattr(model_class, "masks_per_query", False)
    return read(facts, chronological=True) if reads_graphs else facts


def _select_facts(graph: TrainingGraph) -> Tensor:
    """Return training facts from across the data, then those of one step with their reciprocals."""
    facts = graph.facts
    if graph.forecasts:  # the earliest steps have too little history
        facts = facts[facts[:, 3] >= facts[:, 3].median()]
    same_step = facts[facts[:, 3] == facts[:, 3].mode().values]
    spread = facts[:: max(len(facts) // _QUERY_COUNT, 1)][:_QUERY_COUNT]
    forward, reciprocals = same_step.chunk(2)
    return torch.cat([spread, forward[: _QUERY_COUNT // 2], reciprocals[: _QUERY_COUNT // 2]])


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _get_tolerance(scores: Tensor) -> float:
    return _RELATIVE_TOLERANCE * float(scores.abs().max())


def _is_close(actual: Tensor, expected: Tensor, scores: Tensor) -> bool:
    return actual.shape == expected.shape and bool((actual - expected).abs().max() <= _get_tolerance(scores))


def _check_batch_independence(scorer: BaseScorer, queries: Queries, scores: Tensor) -> None:
    single_scores = torch.cat([scorer(queries[row : row + 1]) for row in range(len(queries))])
    _require(
        _is_close(single_scores, scores, scores),
        "scores depend on the other queries in the batch: one query alone disagrees with the same query among others",
    )


def _check_scoring_paths(scorer: BaseScorer, queries: Queries, answers: Tensor, scores: Tensor) -> None:
    shared_ids = torch.arange(scores.shape[1], device=scores.device).flip(0)[::2]
    own_ids = torch.stack([answers, answers.flip(0)], 1)
    paths = {
        "the ranking path": (scorer.prepare_ranking(None, len(queries))(queries), scores),
        "a subset of candidates": (scorer(queries, shared_ids), scores[:, shared_ids]),
        "each query's own candidates": (scorer(queries, own_ids), scores.gather(1, own_ids)),
    }
    with torch.enable_grad():
        paths["the training path"] = (scorer.prepare_training(queries, answers)[0](None), scores)
    for name, (actual, expected) in paths.items():
        _require(_is_close(actual, expected, scores), f"{name} disagrees with the scores of all entities")


def _ignores_time(scorer: BaseScorer, queries: Queries, steps: Tensor) -> bool:
    scores = []
    for time in (len(steps) // 3, len(steps) // 2, len(steps) - 1):
        times = torch.full_like(queries.time, time)
        scores.append(scorer(replace(queries, time=times, step=steps[times])))
    return len(steps) > 1 and all((other - scores[0]).abs().max() <= 1e-6 * scores[0].abs().max() for other in scores)


def _check_block_shapes(scorer: BaseScorer, queries: Queries, answers: Tensor, scores: Tensor) -> None:
    # Another shape may round differently, so candidates within rounding of the answer may fall either way.
    target_scores = scores.gather(1, answers.unsqueeze(1))
    best_ranks = (scores > target_scores + _get_tolerance(scores)).sum(1) + 1
    worst_ranks = (scores >= target_scores - _get_tolerance(scores)).sum(1)
    candidates = torch.arange(scores.shape[1])
    rows = slice(_QUERY_COUNT)
    for shape in (
        BlockShape(1, 7),
        BlockShape(5, 1 if not scorer.scores_all_entities else 9),
        BlockShape(*scores.shape),
    ):
        ranks = compute_ranks(
            scorer, queries[rows], answers[rows], Filter.create_empty(len(answers))[rows], candidates, shape
        )
        is_within = (best_ranks[rows] <= ranks.optimistic) & (ranks.pessimistic <= worst_ranks[rows])
        _require(is_within.all(), f"{shape} changed the ranks")


def _check_formula(scorer: BaseScorer, graph: TrainingGraph, formula: Formula, facts: Tensor, scores: Tensor) -> None:
    float64_scorer = copy.deepcopy(scorer).cpu().double()
    for row, (subject, relation, answer, time, _) in enumerate(facts.tolist()):
        for object_ in (answer, (answer + row + 1) % graph.entities):
            with torch.no_grad():
                expected = float(formula(float64_scorer, graph, subject, relation, object_, time))
            actual = float(scores[row, object_])
            message = f"a score is {actual}, but the formula gives {expected}"
            _require(abs(actual - expected) <= _get_tolerance(scores), message)
