"""Restricting facts to a window of time."""

from dataclasses import replace

import numpy as np

from tkgc.data.facts import Facts
from tkgc.data.options import ReadOptions
from tkgc.data.time.reference import parse_option_time
from tkgc.data.time.timestamps import BoolArray, IntArray
from tkgc.errors import TkgcError


def compute_window_mask(facts: Facts, since: object, until: object) -> BoolArray:
    """Mark the facts that hold at some time from `since` to `until`, both included. None is unbounded."""
    first_time = parse_option_time("since", str(since), facts)
    last_time = parse_option_time("until", str(until), facts)
    return facts.overlaps_window(np.array([first_time]), np.array([last_time]))


def select_window(facts: Facts, options: ReadOptions) -> Facts:
    """Keep the facts between `options.since` and `options.until`, and the names that they use."""
    bounds = options.select("since", "until")
    if not bounds:
        return facts
    description = " ".join(f"{name} {time}" for name, time in bounds.items())
    selected = facts.take(compute_window_mask(facts, options.since, options.until))
    if not len(selected.known_times):
        raise TkgcError(f"{facts.name} has no dated fact {description}")
    selected = replace(
        selected,
        read_options=facts.read_options | bounds,
        source_description=[*facts.source_description, f"window: {description}, {len(selected):,} facts"],
    )
    # Name maps and graphs declare their vocabulary, and its ids are kept.
    return selected if facts.schema or facts.source_ids else _remove_unused_names(selected)


def _remove_unused_names(facts: Facts) -> Facts:
    entities, entity_ids = _renumber(facts.entities, np.concatenate([facts.subject, facts.object]))
    relations, relation_ids = _renumber(facts.relations, facts.relation)
    subject_ids, object_ids = np.split(entity_ids, 2)
    return replace(
        facts, entities=entities, relations=relations, subject=subject_ids, relation=relation_ids, object=object_ids
    )


def _renumber(names: list[str], ids: IntArray) -> tuple[list[str], IntArray]:
    is_used = np.bincount(ids, minlength=len(names)) > 0
    new_ids = is_used.cumsum() - 1
    return [names[index] for index in np.flatnonzero(is_used)], new_ids[ids]
