"""The settings of the training loop."""

from dataclasses import dataclass
from typing import Annotated, Literal

from tkgc.settings import Constraint, Count, Fraction, Positive, Size, Weight


@dataclass(frozen=True)
class TrainingSettings:
    """The settings of the training loop, which every model shares. docs/training.md explains each."""

    epochs: Size = 25
    batch_size: Annotated[int, Constraint(lambda value: value >= 2, "at least 2")] = 1000
    epoch_size: Count = 0
    seed: Annotated[int, Constraint(lambda value: 0 <= value < 2**32, "between 0 and 4294967295")] = 0
    loss: Literal["softmax", "bce", "margin", "adversarial"] = "softmax"
    label_smoothing: Fraction = 0.0
    negatives: Count = 0
    sampling: Literal["frequency", "uniform"] = "frequency"
    neighbours: Count = 0
    subject_as_rival: bool = False
    margin: Weight = 1.0
    optimizer: Literal["adagrad", "adam"] = "adagrad"
    learning_rate: Positive = 0.1
    embedding_boost: Positive = 1.0
    weight_decay: Weight = 0.0
    schedule: Literal["constant", "exponential", "one-cycle"] = "constant"
    decay: Positive = 0.95
    clip: Weight = 0.0
    sparse_updates: bool = False
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    validate_every: Size = 1
    validation_size: Count = 0
    patience: Count = 0
