"""Facts that are added to a run after training, with the run's ids."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tkgc.data.facts import COLUMNS, TRAIN, Facts
from tkgc.data.options import ReadOptions
from tkgc.data.sources import read_source
from tkgc.data.tables.entities import warn_about_similar_names
from tkgc.errors import TkgcError, UnknownNameError
from tkgc.log import log


def read_additional_facts(data: Any, facts: Facts, **options: Any) -> Facts:
    """Read `data` without making splits, as `facts` was read. `options` override `facts.read_options`."""
    return read_source(data, ReadOptions.of(options), reference=facts)


def require_same_time_kind(facts: Facts, added: Facts) -> None:
    """Raise a TkgcError if one of the two has dates and the other integer steps."""
    if added.calendar != facts.calendar:
        kinds = ("integer steps", "dates")
        raise TkgcError(f"{added.name} has {kinds[added.calendar]}, but the run has {kinds[facts.calendar]}")


def align_facts(facts: Facts, added: Facts) -> Facts:
    """Return `added` as training facts with the ids of `facts`. New entities take the next ids."""
    require_same_time_kind(facts, added)
    used_relations, relation_positions = np.unique(added.relation, return_inverse=True)
    try:
        relation_ids = facts.get_ids("relation", [added.relations[index] for index in used_relations])
    except UnknownNameError as error:
        raise TkgcError(f"{added.name} has a relation that was not trained, and needs a new run: {error}") from None

    new_entities = pd.Index(added.entities)[facts.find_ids("entity", added.entities) < 0].tolist()
    facts = replace(facts, entities=facts.entities + new_entities, schema=None)
    if new_entities:
        facts = replace(facts, source_ids={})
        warn_about_similar_names(facts.entities)
    entity_ids = facts.get_ids("entity", added.entities)
    return replace(
        facts,
        subject=entity_ids[added.subject],
        relation=relation_ids[relation_positions],
        object=entity_ids[added.object],
        start=added.start,
        end=added.end,
        split=np.full(len(added), TRAIN, np.int8),
    )


def append_facts(facts: Facts, added: Facts) -> Facts:
    """Return `facts`, then as training facts those of `added` that train lacks."""
    added = align_facts(facts, added)
    possible_duplicates = facts.take((facts.split == TRAIN) & np.isin(facts.subject, added.subject))
    added = added.take(~pd.Index(added.compute_hashes()).isin(possible_duplicates.compute_hashes()))
    log.info(f"facts added: {len(added):,}; new entities: {len(added.entities) - len(facts.entities):,}")
    return concatenate_facts(facts, added)


def concatenate_facts(facts: Facts, aligned: Facts) -> Facts:
    """Return `facts`, then `aligned`, a result of `align_facts`."""
    columns: dict[str, Any] = {name: np.concatenate([getattr(facts, name), getattr(aligned, name)]) for name in COLUMNS}
    return replace(aligned, **columns)
