"""Finding times that lie far from all the others."""

import numpy as np

from tkgc.data.time.timestamps import BoolArray, IntArray

_MIN_VALUE_COUNT = 3
_VALUES_PER_OUTLIER = 20


def find_outliers(values: IntArray, ratio: float, min_distance: float = 0) -> BoolArray:
    """Mark the distinct `values` whose distance from the rest exceeds `ratio` times the rest's range.

    The rest is what remains without the extreme twentieth, or without the one extreme value of a short column.
    """
    if len(values) < _MIN_VALUE_COUNT:
        return np.zeros(len(values), bool)
    ordered = np.sort(values).astype(np.float64)
    trim_count = len(values) // _VALUES_PER_OUTLIER
    low = ordered[max(trim_count, 1)]
    high = ordered[-1 - max(trim_count, 1)]
    upper_limit = high + max(ratio * (high - ordered[trim_count]), min_distance)
    lower_limit = low - max(ratio * (ordered[-1 - trim_count] - low), min_distance)
    return (values > upper_limit) | (values < lower_limit)
