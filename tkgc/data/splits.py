"""Making the splits that a source lacks, or that the options ask for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tkgc.data.facts import TEST, TRAIN, UNSPLIT, VALID, Facts
from tkgc.data.options import ReadOptions
from tkgc.data.time.reference import parse_option_time
from tkgc.data.time.timestamps import UNKNOWN, IntArray
from tkgc.errors import TkgcError
from tkgc.log import log

DEFAULT_SHARES = (80, 10, 10)
_SHARES_WITHIN_TRAIN = (90, 10, 0)


def assign_splits(facts: Facts, options: ReadOptions, keep_empty_valid: bool = False) -> Facts:
    """Keep the source's splits unless `options` ask for others. A missing validation split is taken from train."""
    if options.split or options.chronological or (facts.split == UNSPLIT).any():
        return _create_splits(facts, options)
    if keep_empty_valid or facts.sizes["valid"] or not facts.sizes["train"]:
        return facts
    train_facts = facts.get_split("train")
    split = facts.split.copy()
    split[split == TRAIN] = split_facts(train_facts, _SHARES_WITHIN_TRAIN, is_chronological(facts), options.split_seed)
    log.info(f"{facts.name} has no validation split; a tenth of train is held out for it")
    return replace(facts, split=split)


def is_chronological(facts: Facts) -> bool:
    """Whether the facts were split by time, or the dated facts of valid (or else test) follow all those of train."""
    if facts.read_options.get("chronological"):
        return True
    times = _get_first_known_times(facts)
    is_dated = times != UNKNOWN
    train_times = times[is_dated & (facts.split == TRAIN)]
    held_out_times = times[is_dated & (facts.split == VALID)]
    if not len(held_out_times):
        held_out_times = times[is_dated & (facts.split == TEST)]
    if not (len(train_times) and len(held_out_times)):
        return False
    return bool(train_times.min() < train_times.max() <= held_out_times.min())


def split_facts(facts: Facts, shares: Sequence[float], by_time: bool, seed: int) -> NDArray[np.int8]:
    """Return each fact's split code. Duplicates stay in one split, and with `by_time` so do equal times."""
    keys = _get_first_known_times(facts) if by_time else facts.compute_hashes(seed)
    distinct_keys, counts = np.unique(keys, return_counts=True)
    has_share = np.array(shares) > 0
    if len(distinct_keys) < has_share.sum():
        if by_time:
            raise TkgcError(f"{facts.name} has too few distinct times for a chronological split")
        return np.full(len(facts), TRAIN, np.int8)

    ideal_boundaries = np.round(np.cumsum(shares)[:2] / sum(shares) * len(facts))
    group_midpoints = counts.cumsum() - counts / 2
    valid_start, test_start = group_midpoints.searchsorted(ideal_boundaries)
    # However uneven the groups are, each split with a share gets at least one.
    test_start = np.clip(test_start, 1 + has_share[VALID], len(distinct_keys) - has_share[TEST])
    valid_start = np.clip(valid_start, 1, test_start - has_share[VALID])
    first_keys = distinct_keys[[start for start in (valid_start, test_start) if start < len(distinct_keys)]]
    return first_keys.searchsorted(keys, side="right").astype(np.int8)


def _create_splits(facts: Facts, options: ReadOptions) -> Facts:
    split_option: list[Any] = list(options.split or DEFAULT_SHARES)
    has_cutoffs = len(split_option) == 2
    if has_cutoffs:
        split = _split_at_cutoffs(facts, split_option)
    else:
        split = split_facts(facts, split_option, options.chronological, options.split_seed)
    split_options = {
        "split": split_option,
        "chronological": has_cutoffs or options.chronological,
        "split_seed": options.split_seed,
    }
    return replace(facts, split=split, read_options=facts.read_options | split_options)


def _split_at_cutoffs(facts: Facts, cutoffs: Sequence[str]) -> NDArray[np.int8]:
    """Valid begins at the first cut-off and test at the second. Undated facts go to train."""
    cutoff_times = np.array([parse_option_time("split", cutoff, facts) for cutoff in cutoffs])
    times = _get_first_known_times(facts)
    split = cutoff_times.searchsorted(times, side="right").astype(np.int8)
    prefix = f"split takes three shares, or the two times at which valid and test begin; with {','.join(cutoffs)},"
    if not UNKNOWN < cutoff_times[0] <= cutoff_times[1]:
        raise TkgcError(f"{prefix} the times do not ascend")
    if not (split[times != UNKNOWN] == TRAIN).any():
        raise TkgcError(f"{prefix} {facts.name} has no fact before {cutoffs[0]}")
    if (split == TRAIN).all():
        raise TkgcError(f"{prefix} {facts.name} has no fact from {cutoffs[0]} on")
    return split


def _get_first_known_times(facts: Facts) -> IntArray:
    return np.where(facts.start == UNKNOWN, facts.end, facts.start)
