"""Scaling a preset to data that it was not made for, so that very small and very large graphs need no tuning."""

from typing import Any

from tkgc.data.facts import Facts
from tkgc.training.settings import TrainingSettings

_MIN_STEPS_PER_EPOCH = 32
_MIN_BATCH_SIZE = 64
_LARGE_ENTITY_COUNT = 50_000
_DEFAULT_NEGATIVES = 1200
_MAX_VALIDATION_SCORES = 2 * 10**9
_MIN_VALIDATION_QUERIES = 2000


def scale_defaults(settings: TrainingSettings, facts: Facts) -> dict[str, Any]:
    """Return the training settings to change for `facts`, given a preset's `settings`."""
    sizes = facts.sizes
    entity_count = len(facts.entities)
    max_batch_size = max(2 * sizes["train"] // _MIN_STEPS_PER_EPOCH, _MIN_BATCH_SIZE)
    changes: dict[str, Any] = {"batch_size": min(settings.batch_size, max_batch_size)}
    if entity_count >= _LARGE_ENTITY_COUNT:
        changes |= {"negatives": settings.negatives or _DEFAULT_NEGATIVES, "sparse_updates": True}
    max_validation_size = max(_MAX_VALIDATION_SCORES // entity_count, _MIN_VALIDATION_QUERIES)
    if 2 * sizes["valid"] > max_validation_size:
        changes["validation_size"] = min(settings.validation_size or max_validation_size, max_validation_size)
    return changes
