"""The hand-written gradients, against autograd on the textbook formulas."""

import pytest
import torch
from torch.nn import functional as F

from tkgc.models.algebra import Smoothness, n3
from tkgc.models.ops.kernels import compute_matmul
from tkgc.ranking.task import Task, TimeSettings
from tkgc.training.losses import LOSSES
from tkgc.training.negatives import Negatives
from tkgc.training.settings import TrainingSettings

ANSWERS = torch.tensor([0, 4, 2, 2])
ONE_HOT = F.one_hot(ANSWERS, 5).bool()


def compute_adversarial_loss(scores):
    negative_scores = scores[~ONE_HOT].view(4, 4)
    negative_loss = ((negative_scores.detach() / 2).softmax(1) * F.softplus(1 + negative_scores)).sum(1)
    return (F.softplus(-scores[ONE_HOT] - 1) + negative_loss).mean() / 2


REFERENCE_LOSSES = {
    "softmax": lambda scores, smoothing: F.cross_entropy(scores, ANSWERS, label_smoothing=smoothing),
    "bce": lambda scores, smoothing: F.binary_cross_entropy_with_logits(
        scores, ONE_HOT * (1 - smoothing) + smoothing / 5
    ),
    "margin": lambda scores, _: (1 + scores[~ONE_HOT].view(4, 4) - scores[ONE_HOT].unsqueeze(1)).relu().mean(),
    "adversarial": lambda scores, _: compute_adversarial_loss(scores),
}


def assert_same_value_and_gradients(actual, expected, *inputs):
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(3 * actual, inputs), torch.autograd.grad(3 * expected, inputs))


def create_random_tensor(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape))).requires_grad_()


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("name", LOSSES)
def test_loss_through_the_product_kernel(name, smoothing):
    rows, table = create_random_tensor(4, 3), create_random_tensor(5, 3)
    actual = LOSSES[name](
        compute_matmul(rows, table), ANSWERS.unsqueeze(1), TrainingSettings(label_smoothing=smoothing)
    )
    assert_same_value_and_gradients(actual, REFERENCE_LOSSES[name](rows @ table.T, smoothing), rows, table)


def test_n3_over_a_joint_modulus():
    first, second = (
        create_random_tensor(4, 3, dtype=torch.cfloat),
        2 * create_random_tensor(4, 3, dtype=torch.cfloat).flip(0).detach().requires_grad_(),
    )
    expected = ((first.abs() ** 2 + second.abs() ** 2) ** 1.5).sum() / 4
    assert_same_value_and_gradients(n3(first, second), expected, first, second)


def test_smoothness_has_a_finite_gradient_where_neighbours_are_equal():
    times = torch.ones(3, 2, dtype=torch.cfloat, requires_grad=True)
    Smoothness(torch.arange(3), 1.0)(times).backward()
    assert (times.grad == 0).all()


@pytest.mark.parametrize("count", [1, 2, 3, 6])
@pytest.mark.parametrize("dtype", [torch.float32, torch.cfloat])
def test_smoothness_is_the_mean_cubed_change(count, dtype):
    times = create_random_tensor(count, 3, dtype=dtype)
    expected = ((times[1:] - times[:-1]).abs() ** 3).sum() / max(count - 1, 1)
    assert_same_value_and_gradients(Smoothness(torch.arange(count), 1.0)(times), expected, times)


def test_smoothness_spreads_a_change_over_a_gap():
    across_gap = Smoothness(torch.tensor([0, 4]), 1.0)(torch.tensor([[0.0], [8.0]]))
    assert across_gap == pytest.approx(4 * 2.0**3)


@pytest.mark.parametrize("neighbours", [0, 3, 50])
@pytest.mark.parametrize("subject_as_rival", [False, True])
@pytest.mark.parametrize("sampling", ["frequency", "uniform"])
def test_sampled_softmax_estimates_the_full_sum_without_bias(small, sampling, subject_as_rival, neighbours):
    graph = Task(small, TimeSettings()).graph
    settings = TrainingSettings(
        negatives=14, sampling=sampling, subject_as_rival=subject_as_rival, neighbours=neighbours
    )
    negatives, scores = (
        Negatives(graph, settings, torch.device("cpu")),
        create_random_tensor(1, graph.entities).detach(),
    )
    subjects, answers = torch.tensor([[5, 3], [3, 3]])
    torch.manual_seed(0)
    sums = [
        negatives.compute_scores(lambda ids: scores[0, ids].expand(2, -1), subjects, answers).exp().sum(1)
        for _ in range(2000)
    ]
    assert all(len(negatives.sample_ids().unique()) == 14 for _ in range(200))
    assert torch.stack(sums).mean(0).tolist() == pytest.approx([float(scores.exp().sum())] * 2, rel=0.02)
