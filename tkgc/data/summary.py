"""Summary statistics of a dataset."""

from typing import Any, Unpack

import numpy as np
import pandas as pd

from tkgc import cards
from tkgc.data.facts import SPLITS, TRAIN, VALID, Facts
from tkgc.data.sources import read
from tkgc.data.time import timestamps
from tkgc.data.time.timeline import Timeline
from tkgc.data.time.timestamps import UNKNOWN, BoolArray, IntArray
from tkgc.keywords import ReadKeywords


def inspect(data: Any, **options: Unpack[ReadKeywords]) -> dict[str, Any]:
    """Return a dataset's sizes, fingerprint, duplicates and overlap between splits, and how it was read.

    Args:
        data: Anything that `read` accepts.
        **options: The reading options.
    """
    facts = read(data, **options)
    distinct_times = np.sort(pd.unique(facts.known_times))
    first_time, last_time = timestamps.format_times(distinct_times[[0, -1]], facts.calendar)
    has_start = facts.start != UNKNOWN
    has_end = facts.end != UNKNOWN
    hashes = pd.Series(facts.compute_hashes())
    is_in_train = hashes.isin(hashes[facts.split == TRAIN]).to_numpy()
    is_in_valid = hashes.isin(hashes[facts.split == VALID]).to_numpy()
    return {
        "name": facts.name,
        "benchmark": cards.find_benchmark(facts.fingerprint),
        "fingerprint": facts.fingerprint,
        "entities": len(facts.entities),
        "relations": len(facts.relations),
        "timestamps": len(distinct_times),
        "facts": facts.sizes,
        "first_time": first_time,
        "last_time": last_time,
        "granularity": _get_granularity(facts),
        "points": int((has_start & (facts.start == facts.end)).sum()),
        "closed_intervals": int((has_start & has_end & (facts.start != facts.end)).sum()),
        "open_intervals": int((has_start != has_end).sum()),
        "undated": int((~has_start & ~has_end).sum()),
        "impossible_dates": facts.impossible_dates,
        "reversed_intervals": int(facts.is_reversed.sum()),
        "incomplete_rows": facts.incomplete_rows,
        "duplicates": int(hashes.duplicated().sum()),
        "also_in_train": _count_held_out(facts, is_in_train),
        "test_also_in_valid": _count_held_out(facts, is_in_valid)["test"],
        "with_unseen_entity": _count_unseen(facts, facts.subject, facts.object),
        "with_unseen_relation": _count_unseen(facts, facts.relation),
        "with_unseen_time": _count_unseen(facts, facts.start, facts.end),
        "source": facts.source_description,
    }


def _get_granularity(facts: Facts) -> str:
    """Return the unit that training chooses, which depends on the training split alone."""
    train_times = facts.get_split("train").known_times
    return Timeline.fit(train_times if len(train_times) else facts.known_times, facts.calendar).unit


def _count_held_out(facts: Facts, mask: BoolArray) -> dict[str, int]:
    counts = np.bincount(facts.split[mask], minlength=len(SPLITS))
    return dict(zip(SPLITS[VALID:], counts[VALID:].tolist(), strict=True))


def _count_unseen(facts: Facts, *columns: IntArray) -> dict[str, int]:
    """Count the held-out facts with a value in `columns` that no training fact has in any of them."""
    train_values = [column[facts.split == TRAIN] for column in columns]
    seen_values = pd.Index(pd.unique(np.concatenate([[UNKNOWN], *train_values])))
    is_unseen = np.any([seen_values.get_indexer(column) < 0 for column in columns], axis=0)
    return _count_held_out(facts, is_unseen)
