import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tkgc.data.options import ReadOptions
from tkgc.data.time import timestamps
from tkgc.data.time.parsing import parse_times
from tkgc.data.time.timeline import MAX_STEPS, Timeline, find_nearest_steps

DATES = parse_times(pd.Series(["2013-12-29", "2013-12-30", "2014-01-05T10:00", "2015-03-01"]), ReadOptions()).values


@pytest.mark.parametrize(
    ("granularity", "steps", "second_begins"),
    [
        ("day", [0, 1, 7, 427], "2013-12-30"),
        ("week", [0, 1, 1, 61], "2013-12-30"),
        ("month", [0, 0, 1, 15], "2013-12"),
        ("year", [0, 0, 1, 2], "2013"),
    ],
)
def test_units_keep_gaps(granularity, steps, second_begins):
    timeline = Timeline.fit(DATES, True, granularity)
    found = timeline.to_steps(DATES)
    assert (found - found[0]).tolist() == steps
    assert timestamps.format_times(timeline.to_times(found), True)[1] == second_begins


@given(st.lists(st.integers(0, 30), min_size=1, max_size=80), st.integers(1, 20))
def test_bins_match_a_walk_through_the_times(times, size):
    bins = [[]]
    for time in sorted(set(times)):
        if len(bins[-1]) >= size:
            bins.append([])
        bins[-1] += [time] * times.count(time)
    if len(bins) > 1 and len(bins[-1]) < size:
        bins[-2:] = [bins[-2] + bins[-1]]
    steps = Timeline.fit(np.array(times), False, "bins", size).to_steps(np.array(times))
    assert steps.tolist() == [next(i for i, members in enumerate(bins) if time in members) for time in times]


def test_very_many_distinct_times_are_binned():
    times = np.random.default_rng(0).integers(10**9, size=50_000)
    assert 500 < len(np.unique(Timeline.fit(times, False).to_steps(times))) <= MAX_STEPS


def test_nearest_prefers_the_earlier_of_two():
    assert find_nearest_steps(np.array([2, 4, 9]), np.array([-5, 2, 3, 7, 99])).tolist() == [0, 0, 0, 2, 2]
