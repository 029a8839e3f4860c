"""Giving distinct entities distinct names, where a table separates them by an id or by a type."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tkgc.data.facts import Facts
from tkgc.data.options import ReadOptions
from tkgc.data.tables import cells
from tkgc.data.tables.headers import AGENT_NOUNS, ENTITY_ROLES, ITEM_NOUNS, split_header
from tkgc.data.tables.schema import TableSchema
from tkgc.data.tables.table import TableGroup
from tkgc.errors import TkgcError
from tkgc.log import log

# Words for the two sides of a relation between entities of one type, as in `buyer_id` and `seller_id`.
_SIDE_PATTERN = re.compile(
    r".{1,3}|.*\d|.*(er|or|ee|ing|ed|ent|ant)|from|source|target|destination|dest|origin|head|tail|subject|object"
    r"|subj|start|child|home|away|friend|left|right|first|second|white|black|contact|boss|spouse|other"
)
_TYPE_ROLES = ("subject_type", "object_type")
_MAX_NA_CODE_COUNT = 3


def resolve_entity_names(
    group: TableGroup, schema: TableSchema, options: ReadOptions, reference: Facts | None
) -> tuple[pd.Categorical, dict[str, Any]]:
    """Return the names of the subjects and then of the objects, and the reading options that record any prefix."""
    names = group.get_column(*ENTITY_ROLES)
    if group.has_column("subject_id") or group.has_column("object_id"):
        known_names = reference.entities if reference is not None else ()
        names = _disambiguate_names(names, group.get_column("subject_id", "object_id"), known_names)

    stored = reference.read_options if reference is not None else {}
    entity_types = options.entity_types or stored.get("entity_types")
    if any(map(group.has_column, _TYPE_ROLES)) and options.entity_types is None:
        types = group.get_column(*_TYPE_ROLES)
        if reference is not None:
            needs_prefix = "has_type_prefix" in stored
        else:
            needs_prefix = not schema.explicit_roles.isdisjoint(_TYPE_ROLES) or _has_ambiguous_names(names, types)
        return (_prefix_types(names, types), {"has_type_prefix": True}) if needs_prefix else (names, {})

    if entity_types is None and reference is None:
        entity_types = _infer_entity_types(schema, group.tables[0]["subject"], group.tables[0]["object"])
    if entity_types is None or entity_types[0] == entity_types[1]:
        return names, {}
    types = cells.concatenate_columns([cells.create_constant(name, len(group)) for name in entity_types])
    return _prefix_types(names, types), {"entity_types": list(entity_types)}


def _disambiguate_names(names: pd.Categorical, ids: pd.Categorical, known_names: Collection[str]) -> pd.Categorical:
    """Name each id once, as `name (id)` if ids share the name. Both columns list the subjects, then the objects."""
    row_count = len(names) // 2
    sides = pd.Categorical.from_codes(np.repeat([0, 1], row_count), ["subject", "object"])

    def compute_names(side: pd.Series, name: pd.Series, identifier: pd.Series) -> pd.Series:
        entities = pd.DataFrame({"side": side, "name": name.replace("", None), "id": identifier})
        has_id = identifier != ""
        # Subjects and objects may be numbered separately, as two tables of a database are.
        if entities[has_id].dropna().duplicated(["name", "id"]).any():
            entities["side"] = ""
        first_names = entities.sort_values("name").groupby(["side", "id"])["name"].transform("first")
        name = first_names.sort_index().fillna(identifier).where(has_id, name)
        qualified_name = name + " (" + identifier + ")"
        is_shared = identifier.where(has_id).groupby(name).transform("nunique") > 1
        return name.mask(
            has_id & (is_shared | cells.is_member(qualified_name, pd.Series(known_names, dtype=cells.TEXT_DTYPE))),
            qualified_name,
        )

    return cells.combine_columns([sides, names, ids], compute_names)


def _has_ambiguous_names(names: pd.Categorical, types: pd.Categorical) -> bool:
    """Whether entities need their type in their name: if the names are bare ids, or one name has two types."""
    if len(types.categories) < 2:
        return False
    _, (distinct_names, _) = cells.factorize_rows([names, types])
    return bool(distinct_names.str.isdigit().all() or distinct_names.duplicated().any())


def _prefix_types(names: pd.Categorical, types: pd.Categorical) -> pd.Categorical:
    """Return `type/name`, as the nodes of a heterogeneous graph are named. A name that has its prefix keeps it."""

    def add_prefix(name: pd.Series, entity_type: pd.Series) -> pd.Series:
        has_prefix = name.str.replace("/.*", "/", regex=True) == entity_type + "/"
        return name.where(has_prefix | (entity_type == "") | name.isin(["", "?"]), entity_type + "/" + name)

    return cells.combine_columns([names, types], add_prefix)


def _infer_entity_types(schema: TableSchema, subjects: pd.Categorical, objects: pd.Categorical) -> list[str] | None:
    """Return the two types that headers such as `user_id` and `item_id` give, if the ids of both could collide."""
    headers = [schema.get_header("subject"), schema.get_header("object")]
    subject_words, object_words = (_get_type_words(header) for header in headers)
    if not (subject_words and object_words) or set(subject_words) & set(object_words):
        return None
    subject_values = cells.get_categories(subjects)
    object_values = cells.get_categories(objects)
    if not (subject_values.str.isdigit().all() and object_values.str.isdigit().all()):
        return None

    types = ["_".join(subject_words), "_".join(object_words)]
    other_types = [name for name in types if not re.fullmatch(f"{AGENT_NOUNS}|{ITEM_NOUNS}", name)]
    if not other_types and any(re.fullmatch(ITEM_NOUNS, name) for name in types):
        return types
    has_id_headers = all(header.lower().endswith("id") for header in headers)
    has_side_word = any(_SIDE_PATTERN.fullmatch(word) for name in other_types for word in name.split("_"))
    shared_ids = subject_values[cells.is_member(subject_values, object_values)]
    if has_id_headers and not has_side_word and len(shared_ids):
        raise TkgcError(
            f"{schema.source}: the id {shared_ids.iloc[0]} is in both {headers[0]!r} and {headers[1]!r}. "
            f"Pass --entity-types {','.join(types)} if those are two entities, "
            "or --entity-types entity,entity if they are one"
        )
    return None


def warn_about_similar_names(names: Sequence[str]) -> None:
    """Report names such as `US` and `us`. They may be two things, so they are not merged."""
    texts = pd.Series(names, dtype=cells.TEXT_DTYPE)
    keys = texts.str.lower()
    is_non_ascii = keys.str.contains(r"[^\x00-\x7f]")
    keys[is_non_ascii] = keys[is_non_ascii].str.normalize("NFKC").str.replace("[\u200b-\u200d\ufeff]", "", regex=True)
    keys = keys.str.rstrip(".\N{IDEOGRAPHIC FULL STOP}").str.replace("  ", " ")
    is_duplicate = keys.duplicated()
    if is_duplicate.any():
        first, second = texts[keys == keys[is_duplicate].iloc[0]].iloc[:2]
        is_case = first.lower() == second.lower()
        difference = "letter case" if is_case else "a final full stop, spacing or the form of their letters"
        log.warning(
            f"{first!r} and {second!r} differ only in {difference}, and are kept apart ({is_duplicate.sum()} such)"
        )


def warn_about_na_codes(names: Sequence[str]) -> None:
    """Report the few entities, such as `-9` or `n/a`, that are not ids where all the others are."""
    texts = pd.Series(names, dtype=cells.TEXT_DTYPE)
    codes = texts[~texts.str.fullmatch("[0-9]+")]
    if 0 < len(codes) <= min(_MAX_NA_CODE_COUNT, len(texts) / 4):
        listed = repr(",".join(codes))
        log.warning(f"{listed} is read as an entity among integer ids; pass --na-values={listed} if it means unknown")


def _get_type_words(header: str) -> list[str]:
    """Return the words of a header without its `id`, which may be attached as in `userid`."""
    return split_header(re.sub(r"(?i)idx?$", "", header))
