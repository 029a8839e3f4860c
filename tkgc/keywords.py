"""The keywords that public functions take through `**`, for editors and type checkers.

A test keeps them equal to the dataclasses that validate them. This module imports nothing heavy.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from os import PathLike
from typing import Any, Literal, TypedDict

Time = str | int | date


class ParseKeywords(TypedDict, total=False):
    """How to parse a file or frame.

    Args:
        columns: The header, or the column number from 1, of each role.
        relation_name: One relation for every row.
        entity_types: The types of the subjects and of the objects. If they differ, entities are named `type/name`.
        na_values: Cell values that mean "unknown". `ROLE=VALUE` limits a value to one role.
        date_order: The field order of dates such as 01/02/2014: dmy, mdy or ymd.
        time_format: A `strptime` format for the times.
        origin: The date of step 0, where times are numbers.
        unit: The length of one step, from nanosecond to year, or step to keep the numbers.
        encoding: The encoding of a text file. The default is UTF-8.
        sheet: The sheet of a workbook.
    """

    columns: Mapping[str, str | int] | None
    relation_name: str | None
    entity_types: Sequence[str] | None
    na_values: Sequence[str | float] | None
    date_order: str | None
    time_format: str | None
    origin: Time | None
    unit: str | None
    encoding: str | None
    sheet: str | None


class SplitKeywords(ParseKeywords, total=False):
    """How to parse a dataset, and how to make the splits that it lacks.

    Args:
        chronological: Whether to split by time instead of at random.
        split_seed: The seed of a random split.
    """

    chronological: bool
    split_seed: int


class LoadKeywords(SplitKeywords, total=False):
    """The reading options of `load`, which has its own `since` and `until`.

    Args:
        split: The shares of train, valid and test, or the two times at which valid and test begin.
    """

    split: Sequence[float] | Sequence[Time] | None


class EvaluateKeywords(SplitKeywords, total=False):
    """The reading options of `evaluate`, which has its own `split`.

    Args:
        since: Keep only the facts that hold at this time or later.
        until: Keep only the facts that hold at this time or earlier.
    """

    since: Time | None
    until: Time | None


class ReadKeywords(LoadKeywords, EvaluateKeywords, total=False):
    """All reading options."""


class SettingKeywords(TypedDict, total=False):
    """The settings of training and of the task, which every model shares. docs/training.md explains each."""

    epochs: int
    batch_size: int
    epoch_size: int
    seed: int
    loss: Literal["softmax", "bce", "margin", "adversarial"]
    label_smoothing: float
    negatives: int
    sampling: Literal["frequency", "uniform"]
    neighbours: int
    subject_as_rival: bool
    margin: float
    optimizer: Literal["adagrad", "adam"]
    learning_rate: float
    embedding_boost: float
    weight_decay: float
    schedule: Literal["constant", "exponential", "one-cycle"]
    decay: float
    clip: float
    sparse_updates: bool
    precision: Literal["auto", "float32", "bfloat16"]
    validate_every: int
    validation_size: int
    patience: int
    protocol: Literal["endpoints", "averaged", "expanded"]
    granularity: Literal["auto", "day", "week", "month", "year", "bins"]
    bin_size: int
    task: Literal["auto", "complete", "forecast"]
    history: Literal["auto", "all", "valid", "train"]


class TrainKeywords(SettingKeywords, ReadKeywords, total=False):
    """The keywords of `train` and `tune`. They also take the model's own settings, such as `dim`."""


class SuiteKeywords(TypedDict, total=False):
    """The keys of a suite that `benchmark` takes, and `epochs`. docs/benchmarks.md explains each."""

    models: Sequence[str | type]
    datasets: Sequence[Any]
    seeds: Sequence[int]
    preset: str
    epochs: int
    settings: Mapping[str, Any] | str | PathLike[str]
    model_settings: Mapping[str, Any]
    variants: Mapping[str, Mapping[str, Any]]
    ablations: Mapping[str, Mapping[str, Mapping[str, Any]]]
    tune: int | Mapping[str, Any]
    read: Mapping[str, Any]
    blocks: Sequence[Mapping[str, Any]]
    external: Mapping[str, Any]
    published: Sequence[Mapping[str, Any]]
    skipped_datasets: Sequence[str]
    display_names: Mapping[str, str]
