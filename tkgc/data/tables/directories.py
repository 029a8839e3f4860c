"""A dataset in a directory: a file for each split, and id maps if the files hold ids."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tkgc.data.facts import SPLITS, Facts
from tkgc.data.options import ReadOptions
from tkgc.data.tables import cells
from tkgc.data.tables.assembly import IdMaps, assemble_facts
from tkgc.data.tables.columns import FactTable, read_fact_table
from tkgc.data.tables.delimited import DELIMITERS
from tkgc.data.tables.headers import SPLIT_CODES
from tkgc.data.tables.readers import JSON_SUFFIXES, PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, open_table, report_read_errors
from tkgc.data.tables.streams import get_format_suffix
from tkgc.data.tables.suggestions import join_names
from tkgc.errors import TkgcError
from tkgc.files import read_json
from tkgc.log import log

TIME_FILE = "time.json"
_TEXT_SUFFIXES = ("", ".txt", ".tsv", ".csv")
_TABLE_SUFFIXES = (*_TEXT_SUFFIXES, *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES, *JSON_SUFFIXES)
_MAP_NAME_PATTERNS = {"entity": "entity2id", "relation": "relation2id", "time": "(time|ts|timestamp|date)2id"}
_NON_DATA_PATTERN = re.compile(r"(readme|licen[cs]e|citation|stat)(\..*)?|.*\.(md|py|sh|ipynb|pdf|png|html)")
_ID_PATTERN = r"\d{1,18}"


def read_directory(directory: Path, options: ReadOptions, reference: Facts | None = None) -> Facts:
    """Read the split files in `directory`. `reference` is as for `assemble_facts`."""
    files = [file for file in sorted(directory.iterdir()) if file.is_file() and not file.name.startswith((".", "~$"))]
    split_files = _find_split_files(directory, files)
    stored = reference.read_options if reference is not None else {}
    tables = [read_fact_table(file, options, stored) for file in split_files.values()]

    if options.unit is None and options.time_format is None and (directory / TIME_FILE).exists():
        options = _apply_time_file(directory / TIME_FILE, options)
    map_files = _find_map_files(files, tables, options)
    maps = {kind: _read_id_map(file, options, kind) for kind, file in map_files.items()}
    id_maps = IdMaps(maps.get("entity"), maps.get("relation"), maps.get("time"))
    _warn_about_unread_files(directory, files, [*split_files.values(), *map_files.values(), directory / TIME_FILE])

    facts = assemble_facts(tables, options, list(split_files), id_maps, reference)
    source_ids = {kind: names.index.to_numpy("int64") for kind, names in maps.items() if kind != "time"}
    stored_maps = {f"{kind}_ids": _compress_ids(ids) for kind, ids in source_ids.items()}
    if "time" in maps:
        stored_maps["time_map"] = maps["time"].to_dict()
    file_names = ", ".join(file.name for file in [*split_files.values(), *map_files.values()])
    return replace(
        facts,
        source_ids=source_ids,
        read_options=facts.read_options | stored_maps,
        source_description=[f"files: {file_names}", *facts.source_description],
    )


def get_stored_name_map(facts: Facts, kind: str) -> pd.Series | None:
    """Return the names of one `kind` indexed by the source's ids, if `facts` was read with such a map."""
    stored_ids = facts.read_options.get(f"{kind}_ids")
    if stored_ids is None:
        return None
    ids = range(stored_ids) if isinstance(stored_ids, int) else stored_ids
    names = facts.entities if kind == "entity" else facts.relations
    return pd.Series(names[: len(ids)], index=[str(identifier) for identifier in ids])


def restore_id_maps(table: FactTable, reference: Facts) -> IdMaps:
    """Return the name maps with which `reference` was read, for the columns of `table` that hold ids."""

    def get_map(kind: str, role: str) -> pd.Series | None:
        has_ids = _holds_ids([table], role) and reference.find_ids(kind, table.rows[role][:1])[0] < 0
        return get_stored_name_map(reference, kind) if has_ids else None

    return IdMaps(get_map("entity", "subject"), get_map("relation", "relation"))


def _compress_ids(ids: np.ndarray) -> int | list[int]:
    """Return the count of ids that run from 0 without gaps, or else the ids."""
    return len(ids) if (ids == np.arange(len(ids))).all() else ids.tolist()


def _find_split_files(directory: Path, files: list[Path]) -> dict[int, Path]:
    """Return the file of each split, by split code."""
    candidates: dict[int, list[Path]] = {}
    for file in files:
        codes = [SPLIT_CODES[word] for word in re.split(r"[\W_]+", file.name.lower()) if word in SPLIT_CODES]
        if codes and get_format_suffix(file) in _TABLE_SUFFIXES:
            candidates.setdefault(codes[-1], []).append(file)
    if not candidates:
        raise TkgcError(f"{directory} has no train file, such as train.txt or train.csv; for one table, give its path")
    split_files = {}
    for code in sorted(candidates):
        # Beside a table, a file such as train_config.json is not data.
        matches = [file for file in candidates[code] if get_format_suffix(file) != ".json"] or candidates[code]
        if len(matches) > 1:
            raise TkgcError(f"{directory} has two {SPLITS[code]} files: {matches[0].name} and {matches[1].name}")
        split_files[code] = matches[0]
    return split_files


def _apply_time_file(path: Path, options: ReadOptions) -> ReadOptions:
    content = read_json(path)
    try:
        time_options = ReadOptions.of({name: content.get(name) for name in ("origin", "unit")})
    except (TkgcError, AttributeError) as error:
        raise TkgcError(f"{path} must be an object with an origin and a unit: {error}") from None
    return replace(options, origin=time_options.origin, unit=time_options.unit)


def _find_map_files(files: list[Path], tables: list[FactTable], options: ReadOptions) -> dict[str, Path]:
    """Return the id maps that apply. Some directories have maps beside files that already hold names."""
    has_ids = _holds_ids(tables, "relation" if any("relation" in table.rows for table in tables) else "subject")
    is_applicable = {
        "entity": has_ids,
        "relation": _holds_ids(tables, "relation") and options.relation_name is None,
        "time": _holds_ids(tables, "time") and options.unit is None,
    }
    return {
        kind: file
        for kind, pattern in _MAP_NAME_PATTERNS.items()
        for file in files
        if is_applicable[kind]
        and re.fullmatch(pattern, file.name.lower().partition(".")[0])
        and get_format_suffix(file) in _TEXT_SUFFIXES
    }


def _holds_ids(tables: list[FactTable], role: str) -> bool:
    first_cells = [table.rows[role][0] for table in tables if role in table.rows and len(table.rows)]
    return any(cell.removesuffix(".0").isdigit() for cell in first_cells)


def _read_id_map(path: Path, options: ReadOptions, kind: str) -> pd.Series:
    """Return the names indexed by id, in the order of the ids. A line has a name and an id, in either order."""
    # In a .txt map, a comma is more likely part of a name than a delimiter.
    delimiters = DELIMITERS if kind == "time" or get_format_suffix(path) == ".csv" else "\t"
    with report_read_errors(path, options):
        source = open_table(path, options, delimiters=delimiters)
        if max(map(len, source.sample), default=0) < 2:
            raise TkgcError(f"{path} must hold a name and an id on each line")
        table = source.read_columns([0, 1])
    is_entry = ~(cells.is_blank(table[0]) & cells.is_blank(table[1]))
    # The first line may count the entries, or be a header.
    first_row = [cell for cell in source.sample[0][:2] if cell]
    is_entry[0] = len(first_row) == 2 and any(map(str.isdigit, first_row))
    table = table.select_rows(is_entry)

    names, ids = (pd.Series(cells.fill_missing(table[index])).astype(str) for index in (0, 1))
    if _is_id_column_first(names, ids, kind):
        names, ids = ids, names
    table.reject_rows(~ids.str.fullmatch(_ID_PATTERN).to_numpy(bool), "expected a name, a tab and an id")
    table.reject_rows((ids.duplicated() | names.duplicated()).to_numpy(), "this name or id is listed twice")
    return names.set_axis(ids).iloc[ids.astype("int64").argsort()]


def _is_id_column_first(first: pd.Series, second: pd.Series, kind: str) -> bool:
    if not first.str.fullmatch(_ID_PATTERN).all():
        return False
    if not second.str.fullmatch(_ID_PATTERN).all():
        return not second.str.isdigit().mean() > 0.5
    # Both are integers, as years and their ids are. The ids are the smaller ones.
    return kind == "time" and first.astype("int64").max() < second.astype("int64").max()


def _warn_about_unread_files(directory: Path, files: list[Path], read_files: list[Path]) -> None:
    names = [
        file.name for file in files if file not in read_files and not _NON_DATA_PATTERN.fullmatch(file.name.lower())
    ]
    if names:
        log.warning(f"{directory}: these files are not read: {join_names(names)}")
