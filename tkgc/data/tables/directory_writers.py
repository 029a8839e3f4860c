"""Writing facts as a directory with a file for each split, in the layouts of the published benchmarks."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tkgc.data.facts import SPLITS, Facts
from tkgc.data.options import ReadOptions
from tkgc.data.tables.directories import TIME_FILE
from tkgc.data.tables.writers import write_text_table
from tkgc.data.time import timestamps
from tkgc.data.time.numbers import convert_offsets
from tkgc.data.time.timestamps import UNKNOWN, IntArray
from tkgc.errors import TkgcError
from tkgc.files import write_json

_STATISTICS_FILE = "stat.txt"
# Every file that one of the layouts writes.
LAYOUT_FILES = (*(f"{name}.txt" for name in SPLITS), "entity2id.txt", "relation2id.txt", _STATISTICS_FILE, TIME_FILE)
_SECONDS_PER_HOUR = 3600


def write_icews_layout(facts: Facts, directory: Path) -> None:
    """Write lines of three names and a time."""
    if facts.has_intervals:
        raise TkgcError("the icews layout cannot hold intervals; use --to interval, or write a .csv")
    _write_split_files(facts.to_frame().drop(columns="split"), facts, directory)


def write_ids_layout(facts: Facts, directory: Path) -> None:
    """Write lines of three ids and an integer step, with name maps."""
    if facts.has_intervals or (facts.start == UNKNOWN).any():
        raise TkgcError("the ids layout cannot hold intervals or undated facts; use --to interval")
    steps = facts.start
    if facts.calendar:
        steps, origin, unit = _encode_as_steps(facts.start)
        write_json(directory / TIME_FILE, {"origin": origin, "unit": unit})
    _write_id_files(facts, directory, time=steps)
    # Other programs size their embedding tables by these, so with gaps in the ids they exceed the counts.
    table_sizes = [ids.max() + 1 for ids in (facts.get_source_ids("entity"), facts.get_source_ids("relation"), steps)]
    (directory / _STATISTICS_FILE).write_bytes(("\t".join(map(str, table_sizes)) + "\n").encode())


def write_interval_layout(facts: Facts, directory: Path) -> None:
    """Write lines of three ids, a start and an end, with name maps."""
    start = timestamps.format_times(facts.start, facts.calendar, padded=True)
    end = timestamps.format_times(facts.end, facts.calendar, padded=True)
    _write_id_files(facts, directory, time=start, end=end)


def write_since_until_layout(facts: Facts, directory: Path) -> None:
    """Write lines of three names, a marker and a date. `facts` must come from `split_closed_intervals`."""
    if not facts.calendar:
        raise TkgcError("the since-until layout needs dates; give the steps an origin and a unit")
    has_end = facts.end != UNKNOWN
    times = np.where(has_end, facts.end, facts.start)
    frame = facts.to_frame()[["subject", "relation", "object"]]
    frame["marker"] = pd.Categorical.from_codes(has_end.astype(np.int8), ["occursSince", "occursUntil"])
    frame["time"] = timestamps.format_times(times, True, padded=True)
    frame.loc[times == UNKNOWN, ["marker", "time"]] = None
    _write_split_files(frame, facts, directory)


def split_closed_intervals(facts: Facts) -> Facts:
    """Replace each fact that has both a start and an end with one open-ended fact for each."""
    has_end = facts.end != UNKNOWN
    since_rows = np.flatnonzero((facts.start != UNKNOWN) | ~has_end)
    until_rows = np.flatnonzero(has_end)
    start = np.concatenate([facts.start[since_rows], np.full(len(until_rows), UNKNOWN)])
    end = np.concatenate([np.full(len(since_rows), UNKNOWN), facts.end[until_rows]])
    return replace(facts.take(np.concatenate([since_rows, until_rows])), start=start, end=end)


def _write_split_files(frame: pd.DataFrame, facts: Facts, directory: Path) -> None:
    for code, name in enumerate(SPLITS):
        write_text_table(frame[facts.split == code], directory / f"{name}.txt", "\t", header=False)
    if not facts.calendar:  # otherwise steps such as 1990 would be read as years
        write_json(directory / TIME_FILE, {"origin": None, "unit": "step"})


def _write_id_files(facts: Facts, directory: Path, **time_columns: Any) -> None:
    entity_ids = facts.get_source_ids("entity")
    relation_ids = facts.get_source_ids("relation")
    id_columns = {
        "subject": entity_ids[facts.subject],
        "relation": relation_ids[facts.relation],
        "object": entity_ids[facts.object],
    }
    _write_split_files(pd.DataFrame(id_columns | time_columns), facts, directory)
    for kind, names, ids in (("entity", facts.entities, entity_ids), ("relation", facts.relations, relation_ids)):
        name_map = pd.DataFrame({"name": names, "id": ids})
        write_text_table(name_map, directory / f"{kind}2id.txt", "\t", header=False)


def _encode_as_steps(times: IntArray) -> tuple[IntArray, str, str]:
    """Return the steps since the first time, that origin, and the coarsest unit that represents all `times` exactly."""
    origin = timestamps.format_times(times.min(keepdims=True), True)[0]
    time_codes, distinct_times = pd.factorize(times)
    seconds = timestamps.to_seconds(distinct_times)
    ticks_by_unit = {
        "year": timestamps.unpack(distinct_times).year,
        "month": timestamps.to_months(distinct_times),
        "day": timestamps.to_days(distinct_times),
        "hour": seconds // _SECONDS_PER_HOUR,
        "second": seconds,
    }
    for unit, ticks in ticks_by_unit.items():
        steps = ticks - ticks.min()
        decoded_times, _ = convert_offsets(steps, ReadOptions(origin=origin, unit=unit))
        if np.array_equal(decoded_times, distinct_times):
            return steps[time_codes], origin, unit
    raise TkgcError("the ids layout cannot hold a mixture of whole and partial dates; use --to interval")


DIRECTORY_WRITERS: dict[str, Callable[[Facts, Path], None]] = {
    "icews": write_icews_layout,
    "ids": write_ids_layout,
    "interval": write_interval_layout,
    "since-until": write_since_until_layout,
}
