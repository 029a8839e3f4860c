"""Assembling the tables of a dataset into Facts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tkgc.data.facts import UNSPLIT, Facts
from tkgc.data.options import ReadOptions
from tkgc.data.tables import cells, entities
from tkgc.data.tables.columns import FactTable, standardize_columns
from tkgc.data.tables.description import describe_source, get_stored_schema
from tkgc.data.tables.headers import ENTITY_ROLES, SPLIT_CODES, TRIPLE_ROLES
from tkgc.data.tables.positions import is_edge_list
from tkgc.data.tables.schema import TableSchema
from tkgc.data.tables.table import Table, TableGroup
from tkgc.data.tables.times import read_times
from tkgc.data.time.timestamps import IntArray
from tkgc.errors import TkgcError
from tkgc.log import log

DEFAULT_RELATION_NAME = "related_to"


@dataclass(frozen=True)
class IdMaps:
    """For id-coded tables: the entity names, the relation names and the times, each indexed by the text of its id."""

    entities: pd.Series | None = None
    relations: pd.Series | None = None
    times: pd.Series | None = None


def assemble_facts(
    tables: Sequence[FactTable],
    options: ReadOptions,
    split_codes: Sequence[int] = (UNSPLIT,),
    id_maps: IdMaps | None = None,
    reference: Facts | None = None,
) -> Facts:
    """Number the names and parse the times of `tables`.

    Args:
        tables: The tables of one dataset.
        options: The reading options.
        split_codes: The split of each table, or UNSPLIT to use its split column.
        id_maps: What the ids stand for, if the tables hold ids.
        reference: The dataset that these facts follow, whose reading options apply where they fit.
    """
    id_maps = id_maps or IdMaps()
    stored = reference.read_options if reference is not None else {}
    filled = [(table, code) for table, code in zip(tables, split_codes, strict=True) if len(table.rows)]
    if not filled:
        raise TkgcError(f"{tables[0].schema.source} holds no facts")
    tables, split_codes = zip(*filled, strict=True)
    schema = tables[0].schema
    if schema.is_positional and id_maps.entities is None and reference is None and is_edge_list(tables[0].rows):
        raise schema.create_error("has no header, and its second column looks like the object, not the relation")

    na_values = options.na_values or stored.get("na_values")
    relation_name = _choose_relation_name(schema, options, reference)
    group, dropped_count = _standardize_tables(tables, na_values, relation_name, options, id_maps)
    if id_maps.entities is None:
        entity_column, naming_options = entities.resolve_entity_names(group, schema, options, reference)
    else:
        entity_column, naming_options = group.get_column(*ENTITY_ROLES), {}
    entity_names, entity_ids = _encode_names(group, entity_column, id_maps.entities)
    relation_names, relation_ids = _encode_names(group, group.get_column("relation"), id_maps.relations)
    times = read_times(
        group,
        options,
        are_years=any(table.has_years for table in tables),
        # The interval benchmarks hold impossible dates, and every published row must be kept.
        lenient=id_maps.entities is not None and reference is None,
        time_map=id_maps.times,
        reference=reference,
    )

    read_options = get_stored_schema(schema) | naming_options
    read_options |= options.select("na_values", "encoding", "sheet")
    read_options |= times.options.select("date_order", "time_format", "origin", "unit")
    if "relation" not in schema.roles or options.relation_name:
        read_options["relation_name"] = relation_name
    subject_ids, object_ids = np.split(entity_ids, 2)
    splits = [_get_splits(table, code) for table, code in zip(group.tables, split_codes, strict=True)]
    facts = Facts(
        entities=entity_names,
        relations=relation_names,
        subject=subject_ids,
        relation=relation_ids,
        object=object_ids,
        start=times.start,
        end=times.end,
        split=np.concatenate(splits),
        calendar=times.calendar,
        impossible_dates=times.impossible_count,
        incomplete_rows=dropped_count,
        read_options=read_options,
    )
    _warn_about_schema(schema, options, read_options, reference)
    if id_maps.entities is None:
        _warn_about_facts(facts, group)
    return replace(facts, source_description=describe_source(schema, facts))


def _choose_relation_name(schema: TableSchema, options: ReadOptions, reference: Facts | None) -> str | None:
    """Return the relation of the tables that have no relation column, or None if they must have one."""
    if options.relation_name is not None:
        return options.relation_name.strip()
    if reference is None:
        return None if "relation" in schema.roles else DEFAULT_RELATION_NAME
    return reference.relations[0] if len(reference.relations) == 1 else None


def _standardize_tables(
    tables: Sequence[FactTable],
    na_values: Sequence[str] | None,
    relation_name: str | None,
    options: ReadOptions,
    id_maps: IdMaps,
) -> tuple[TableGroup, int]:
    """Return the tables with every required column filled, and the number of rows dropped for lacking a name."""
    id_roles = TRIPLE_ROLES if id_maps.entities is not None else ()
    has_intervals = any({"end", "marker"} & table.schema.roles.keys() for table in tables)
    standardized = []
    for table in tables:
        rows = standardize_columns(table.rows, na_values, id_roles)
        columns = rows.get_columns()
        if relation_name is not None and ("relation" not in columns or options.relation_name):
            columns["relation"] = cells.create_constant(relation_name, len(rows))
        if has_intervals and table.schema.is_positional:  # a split of a since/until dataset may have no dated fact
            columns.setdefault("start", cells.create_constant("", len(rows)))
        missing_roles = [role.replace("start", "time") for role in (*TRIPLE_ROLES, "start") if role not in columns]
        if missing_roles:
            raise table.schema.create_error(f"has no {missing_roles[0]} column")
        standardized.append(_drop_incomplete_rows(rows.with_columns(columns), allow=na_values is not None))

    dropped_count = sum(len(table.rows) for table in tables) - sum(map(len, standardized))
    if not any(map(len, standardized)):
        raise TkgcError(f"{tables[0].schema.source} holds no facts: every row lacks an entity or a relation")
    if dropped_count:
        log.warning(f"{tables[0].schema.source}: {dropped_count:,} rows lack an entity or a relation, and are skipped")
    return TableGroup(standardized), dropped_count


def _drop_incomplete_rows(rows: Table, allow: bool) -> Table:
    is_incomplete = np.zeros(len(rows), bool)
    for role in TRIPLE_ROLES:
        is_empty = cells.is_blank(rows[role])
        if f"{role}_id" in rows:
            is_empty &= cells.is_blank(rows[f"{role}_id"])
        if not allow:
            rows.reject_rows(is_empty, f"the {role} is empty; to skip such rows, pass --na-values=''")
        is_incomplete |= is_empty
    return rows.select_rows(~is_incomplete) if is_incomplete.any() else rows


def _encode_names(group: TableGroup, column: pd.Categorical, name_map: pd.Series | None) -> tuple[list[str], IntArray]:
    """Return the vocabulary and each cell's index in it."""
    if name_map is not None:
        return name_map.tolist(), group.look_up_ids(column, name_map.index, "name map")
    # Sort first, so that the spelling which represents a name does not depend on the order of the rows.
    order = column.categories.argsort()
    spellings = column.categories[order]
    sorted_ids, _ = pd.factorize(cells.normalize_names(spellings), sort=True)
    _, first_positions = np.unique(sorted_ids, return_index=True)
    category_ids = np.empty_like(sorted_ids)
    category_ids[order] = sorted_ids
    return spellings[first_positions].tolist(), category_ids[column.codes]


def _get_splits(rows: Table, split_code: int) -> np.ndarray:
    if split_code != UNSPLIT or "split" not in rows:
        return np.full(len(rows), split_code, np.int8)
    column = rows["split"]
    category_codes = np.array([SPLIT_CODES.get(name.lower(), UNSPLIT) for name in column.categories], np.int8)
    codes = category_codes[column.codes]
    rows.reject_rows(codes == UNSPLIT, f"the split {column[codes.argmin()]!r} is not train, valid or test")
    return codes


def _warn_about_schema(
    schema: TableSchema, options: ReadOptions, read_options: dict[str, Any], reference: Facts | None
) -> None:
    if reference is not None:
        return
    if "relation_name" in read_options and options.relation_name is None:
        log.warning(
            f"{schema.source} has no relation column, so all facts have one relation, {DEFAULT_RELATION_NAME!r}; "
            "pass --relation-name NAME or --columns relation=COLUMN to change that"
        )
    if ignored_dates := schema.find_ignored_dates():
        names = ", ".join(map(repr, ignored_dates[:10]))
        log.warning(f"{schema.source}: the dates in column {names} are ignored; --columns can give them a role")


def _warn_about_facts(facts: Facts, group: TableGroup) -> None:
    entities.warn_about_similar_names(facts.entities)
    entities.warn_about_similar_names(facts.relations)
    entities.warn_about_na_codes(facts.entities)
    if facts.has_intervals and (is_reversed := facts.is_reversed).any():
        location = group.get_location(is_reversed)
        log.warning(f"{location}: ends before it starts; kept as written ({is_reversed.sum()} such rows)")
