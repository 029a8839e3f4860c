"""CUDA against the CPU. `make gpu` runs these on a GPU; test_simulated_cuda.py runs a subset without one."""

import random

import pytest
import torch
from torch import nn

import tkgc
from tests.helpers import create_intervals
from tkgc.models import distances
from tkgc.models.embedding.tcomplex import TComplEx
from tkgc.models.ops import kernels
from tkgc.models.registry import find_model
from tkgc.ranking.task import Task, TimeSettings
from tkgc.runs.config import RunConfig
from tkgc.testing import check_scorer
from tkgc.training.settings import TrainingSettings
from tkgc.training.trainer import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
IS_SIMULATED = torch.cuda.is_available() and torch.cuda.get_device_name() == "simulated GPU"
requires_real_gpu = pytest.mark.skipif(IS_SIMULATED, reason="not simulated")

EMBEDDING_MODELS = [name for name in tkgc.list_models() if not find_model(name).reads_history]
STATIC_MODELS = [name for name in EMBEDDING_MODELS if name != "de-simple"]  # DE-SimplE groups queries by date
ALL_MODELS = ["tntcomplex"] if IS_SIMULATED else [*tkgc.list_models(), "echo+teast"]
CAPTURED_MODELS = ["tntcomplex", "ltgq", "boxte"] if IS_SIMULATED else STATIC_MODELS


@pytest.fixture(scope="module")
def task(small):
    return Task(small, TimeSettings())


def create_trainer(task, model, model_settings=None, **settings):
    torch.manual_seed(0)
    scorer = model(task.graph, **{"dim": 8, **(model_settings or {})}).to("cuda")
    return Trainer(scorer, task, TrainingSettings(**{"batch_size": 32, "epoch_size": 150, "epochs": 3, **settings}))


def create_preset_trainer(task, model):
    config = RunConfig.create(model, None, None, {"dim": 8, "batch_size": 32, "epoch_size": 150, "negatives": 8})
    return create_trainer(task, find_model(model), config.model_settings, **vars(config.training))


def assert_equal_to_eager_training(create, epochs=2):
    """Return the trainer, after comparing it with one whose batches never fit the graph's input buffer."""
    trainer, eager_trainer = create(), create()
    eager_trainer.captured_step.example_buffer = eager_trainer.captured_step.example_buffer[:0]
    losses = []
    for compared_trainer in (trainer, eager_trainer):
        random.seed(0)
        losses.append([compared_trainer.run_epoch(epoch)["loss"] for epoch in range(1, epochs + 1)])
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    for weight, expected in zip(trainer.scorer.parameters(), eager_trainer.scorer.parameters(), strict=True):
        # Atomic additions reorder sums, which the optimizers amplify where a gradient is near zero.
        assert (weight - expected).abs().mean().item() <= (0 if IS_SIMULATED else 1e-3)
    return trainer


@pytest.mark.parametrize("model", ALL_MODELS)
def test_contract(model):
    check_scorer(model, dim=16, device="cuda", **({"epochs": 2} if IS_SIMULATED else {}))


@pytest.mark.parametrize("model", [*ALL_MODELS, "echo"] if IS_SIMULATED else ALL_MODELS)
def test_ranks_and_predictions_match_the_cpu(model):
    gpu_run = tkgc.train(model, create_intervals(), batch_size=200, dim=16, epochs=1, device="cuda", progress=False)
    runs = gpu_run, tkgc.load_run(gpu_run.path, "cpu")
    for protocol in ["averaged"] if IS_SIMULATED else ["endpoints", "averaged", "expanded"]:
        gpu_ranks, cpu_ranks = (tkgc.evaluate(run, protocol=protocol).rank for run in runs)
        assert (gpu_ranks == cpu_ranks).mean() >= 0.95  # a candidate within rounding error of the answer may swap
    gpu_scores, cpu_scores = (run.predict("e0", "r0", "e1")["score"].tolist() for run in runs)
    assert gpu_scores == pytest.approx(cpu_scores, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("model", ["tntcomplex", "ltgq", "ta-distmult"] if IS_SIMULATED else EMBEDDING_MODELS)
def test_gradients_match_the_cpu(model, task):
    facts = task.examples[:64]
    gradients = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        scorer = find_model(model)(task.graph, dim=8).to(device).eval()
        subject, relation, answers, time, _ = facts.to(device).T
        scorer.compute_loss(tkgc.Queries(subject, relation, time), answers).backward()
        gradients.append([weight.grad.to_dense().cpu() for weight in scorer.parameters() if weight.grad is not None])
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("model", CAPTURED_MODELS)
def test_a_captured_step_equals_an_eager_one(model, task):
    trainer = assert_equal_to_eager_training(lambda: create_preset_trainer(task, model))
    assert trainer.captured_step.replay is not None


def test_an_epoch_synchronizes_a_constant_number_of_times(task):
    counts = []
    for batch_size in (64, 16):
        trainer = create_trainer(task, TComplEx, batch_size=batch_size, epoch_size=192)
        trainer.run_epoch(1)
        with kernels.record_synchronizations() as synchronizations:
            trainer.run_epoch(2)
        counts.append(len(synchronizations))
    assert counts == [4, 4]  # the upload of the permutation, two checks for NaN, and the mean loss


@pytest.mark.parametrize("model", CAPTURED_MODELS)
def test_scoring_a_ranking_batch_does_not_synchronize(model, task):
    scorer = find_model(model)(task.graph, dim=8).to("cuda").eval()
    queries = tkgc.Queries(*task.examples[:16].T[[0, 1, 3]]).to(scorer.device)
    with torch.no_grad(), kernels.record_synchronizations() as synchronizations:
        scorer(queries)
    assert bool(synchronizations) == (model in ("atise", "tero"))  # unfused, these two group queries by time


class UserModel(tkgc.Scorer):
    def __init__(self, graph, dim=8):
        super().__init__()
        self.entities = nn.Embedding(graph.entities, dim)
        self.relations = nn.Embedding(graph.relations, dim)
        self.scale = 1.0

    def encode(self, queries):
        return self.get_scale(queries) * self.entities(queries.subject) * self.relations(queries.relation)

    def get_scale(self, queries):
        return self.scale


class ScaledByEpoch(UserModel):
    def start_epoch(self, epoch):
        self.scale = 1 / epoch


class ScaledByStep(UserModel):
    def get_scale(self, queries):
        self.scale *= 0.9
        return self.scale


class ScaledRandomly(UserModel):
    def get_scale(self, queries):
        return random.random()


class Synchronizing(UserModel):
    def get_scale(self, queries):
        return 1 / len(queries.subject.unique())


class SynchronizingDuringCapture(UserModel):
    def get_scale(self, queries):
        if torch.cuda.is_current_stream_capturing():
            queries.subject.sum().item()
        return torch.rand((), device=self.device)


class OptedOut(UserModel):
    supports_cuda_graph = False


@pytest.mark.parametrize(
    ("model", "expected_reason"),
    [
        (UserModel, None),
        (ScaledByEpoch, None),
        (ScaledByStep, "changes its attributes"),
        (ScaledRandomly, "host random generator"),
        (Synchronizing, "synchronizes"),
        (SynchronizingDuringCapture, "capture failed"),
    ],
)
def test_a_user_model_is_captured_only_where_that_changes_nothing(model, expected_reason, task):
    captured_step = assert_equal_to_eager_training(lambda: create_trainer(task, model)).captured_step
    assert (captured_step.replay is None) == (expected_reason is not None)
    assert expected_reason is None or expected_reason in captured_step.eager_reason


def test_a_model_can_opt_out_of_capture(task):
    assert create_trainer(task, OptedOut).captured_step is None


@pytest.mark.parametrize("interrupted_hook", ["on_step_end", "on_epoch_end"])
def test_a_resumed_run_equals_an_uninterrupted_one(small, interrupted_hook):
    class Interruption(tkgc.Callback):
        remaining_calls = {"on_step_end": 14, "on_epoch_end": 3}[interrupted_hook]

    def raise_interrupt(self, record=None):
        self.remaining_calls -= 1
        if not self.remaining_calls:
            raise KeyboardInterrupt

    setattr(Interruption, interrupted_hook, raise_interrupt)
    settings = {"dim": 8, "epochs": 4, "batch_size": 32, "epoch_size": 128, "device": "cuda", "progress": False}
    expected = tkgc.train("tcomplex", small, **settings)
    with pytest.raises(KeyboardInterrupt):
        tkgc.train("tcomplex", small, out="run", callbacks=[Interruption()], **settings)
    assert tkgc.evaluate(tkgc.load_run("run"), split="valid").mrr == expected.history["valid_mrr"][:3].max()
    resumed = tkgc.train("tcomplex", small, out="run", resume=True, **settings)
    assert resumed.history["loss"].tolist() == expected.history["loss"].tolist()
    assert resumed.metrics["test"]["mrr"] == expected.metrics["test"]["mrr"]


@requires_real_gpu
@pytest.mark.parametrize("model", ["tero", "atise", "boxte"])
def test_fused_distances_equal_unfused_ones(model, task, monkeypatch):
    scorer = find_model(model)(task.graph, dim=24).to("cuda")
    queries = tkgc.Queries(*task.examples[:40].T[[0, 1, 3]]).to(scorer.device)

    def compute_scores_and_gradient():
        scores = scorer(queries)
        return scores, torch.autograd.grad(scores.logsumexp(1).sum(), scorer.relations.weight)

    expected = compute_scores_and_gradient()
    monkeypatch.setitem(distances._MIN_FUSED_ELEMENTS, "training", 0)
    torch.testing.assert_close(compute_scores_and_gradient(), expected, rtol=1e-3, atol=1e-3)
    assert not kernels._uncompilable_functions


@requires_real_gpu
@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
def test_sparse_updates_learn(small, optimizer):
    settings = {"negatives": 8, "sparse_updates": True, "optimizer": optimizer, "dim": 16, "epochs": 8}
    assert tkgc.train("tntcomplex", small, device="cuda", progress=False, **settings).metrics["valid"]["mrr"] > 0.5


@requires_real_gpu
def test_training_reaches_the_accuracy_of_the_cpu():
    cpu, gpu = (tkgc.train("tntcomplex", "demo", dim=32, device=device, progress=False) for device in ("cpu", "cuda"))
    assert gpu.metrics["test"]["mrr"] == pytest.approx(cpu.metrics["test"]["mrr"], abs=0.02)
