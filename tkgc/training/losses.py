"""Losses over scores [B, C], given each query's answer column [B, 1]. A loss may overwrite the scores."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from tkgc.training.settings import TrainingSettings

_ADVERSARIAL_TEMPERATURE = 0.5


class _SoftmaxLoss(torch.autograd.Function):
    """Cross-entropy whose gradient, softmax minus target, is computed in place during the forward pass."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, answer_columns: Tensor, smoothing: float) -> Tensor:
        # Advanced indexing, because scatter_ copies a whole bfloat16 matrix to write one element per row.
        answer_index = torch.arange(len(scores), device=scores.device), answer_columns[:, 0]
        uniform_target = smoothing / scores.shape[1]
        smoothing_term: Tensor | float = 0.0
        if smoothing:
            smoothing_term = (smoothing * scores[answer_index].float() - uniform_target * scores.sum(1).float()).mean()

        gradient = torch.softmax(scores.detach(), 1, out=scores.detach())  # a second matrix would not fit the cache
        answer_probability = gradient[answer_index].float()  # [B]
        log_likelihood = answer_probability.clamp_min(torch.finfo(torch.float32).tiny).log().mean()

        if smoothing:
            gradient -= uniform_target
        gradient[answer_index] = (answer_probability - (1 - smoothing) - uniform_target).to(gradient.dtype)
        ctx.gradient = gradient
        return smoothing_term - log_likelihood

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        gradient = ctx.gradient
        ctx.gradient = None
        return gradient.mul_(gradients[0] / len(gradient)), None, None


def compute_softmax_loss(scores: Tensor, answer_columns: Tensor, settings: TrainingSettings) -> Tensor:
    """Return the mean cross-entropy, with `settings.label_smoothing`."""
    return _SoftmaxLoss.apply(scores, answer_columns, settings.label_smoothing)


def compute_bce_loss(scores: Tensor, answer_columns: Tensor, settings: TrainingSettings) -> Tensor:
    """Return the mean binary cross-entropy over all candidates, with `settings.label_smoothing`."""
    scores = scores.float()
    smoothing = settings.label_smoothing
    target_term = (1 - smoothing) * scores.gather(1, answer_columns).mean() + smoothing * scores.mean()
    return F.softplus(scores).mean() - target_term / scores.shape[1]


def compute_margin_loss(scores: Tensor, answer_columns: Tensor, settings: TrainingSettings) -> Tensor:
    """Return the mean hinge loss over all negatives, with `settings.margin`."""
    answer_scores, negative_scores = _split_scores(scores, answer_columns)
    violations = (settings.margin + negative_scores - answer_scores).relu()
    return violations.sum(1).mean() / max(scores.shape[1] - 1, 1)


def compute_adversarial_loss(scores: Tensor, answer_columns: Tensor, settings: TrainingSettings) -> Tensor:
    """Return the self-adversarial loss, which weights each negative by the softmax of its score."""
    answer_scores, negative_scores = _split_scores(scores, answer_columns)
    weights = (negative_scores.detach() * _ADVERSARIAL_TEMPERATURE).softmax(1)
    negative_loss = (weights * F.softplus(settings.margin + negative_scores)).sum(1).mean()
    answer_loss = F.softplus(-answer_scores - settings.margin).mean()
    return (answer_loss + negative_loss) / 2


def _split_scores(scores: Tensor, answer_columns: Tensor) -> tuple[Tensor, Tensor]:
    """Return the answers' scores [B, 1], and all scores [B, C] with the answers' masked out."""
    scores = scores.float()
    return scores.gather(1, answer_columns), scores.scatter(1, answer_columns, torch.finfo(scores.dtype).min)


LOSSES: dict[str, Callable[[Tensor, Tensor, TrainingSettings], Tensor]] = {
    "softmax": compute_softmax_loss,
    "bce": compute_bce_loss,
    "margin": compute_margin_loss,
    "adversarial": compute_adversarial_loss,
}
