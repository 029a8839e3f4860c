"""Writing facts in any layout that can be read. The output is read back before it replaces anything."""

import os
import re
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from tkgc import cards
from tkgc.data.download import get_data_directory
from tkgc.data.facts import Facts
from tkgc.data.graphs import conversion
from tkgc.data.graphs.edges import EdgeLayout
from tkgc.data.sources import read, read_unsplit
from tkgc.data.tables.directory_writers import DIRECTORY_WRITERS, LAYOUT_FILES, split_closed_intervals
from tkgc.data.tables.headers import SPLIT_CODES
from tkgc.data.tables.readers import get_suffix
from tkgc.data.tables.writers import TABLE_FORMATS, format_name, write_table
from tkgc.errors import TkgcError, require_choice
from tkgc.files import StrPath, require_new_destination, write_atomically
from tkgc.keywords import ReadKeywords
from tkgc.log import log, suppress_log

LAYOUTS = (*TABLE_FORMATS, *DIRECTORY_WRITERS, *conversion.BACKENDS)


def convert(
    data: Any, destination: StrPath, to: str | None = None, *, overwrite: bool = False, **options: Unpack[ReadKeywords]
) -> Facts:
    """Write a dataset in another layout, and return its facts. An output that would read back differently is refused.

    Args:
        data: Anything that `read` takes.
        destination: The file or directory to write. It may not be the source.
        to: The layout: csv, tsv, parquet, jsonl, xlsx, pyg or dgl; for a directory icews, ids, interval or since-until.
            By default the suffix of `destination` selects it, and a directory is icews, or interval for intervals.
        overwrite: Whether to replace an existing destination.
        **options: The reading options of `read`.
    """
    path = Path(destination).expanduser()
    layout = to or _get_layout_of_suffix(path)
    if layout is not None:
        require_choice("layout", layout, LAYOUTS)
    is_directory = layout is None or layout in DIRECTORY_WRITERS
    _require_separate_source(data, [path / name for name in LAYOUT_FILES] if is_directory else [path])
    require_new_destination(path, overwrite)
    if is_directory:
        _require_no_other_dataset(path)

    facts = read(data, **options)
    layout = layout or ("interval" if facts.has_intervals else "icews")
    expected = split_closed_intervals(facts) if layout == "since-until" else facts
    # Name maps left from another layout would change how the new files are read.
    with write_atomically(path, obsolete_names=LAYOUT_FILES if is_directory else ()) as staged_path:
        _write_layout(expected, layout, staged_path)
        actual = _read_back(staged_path, path, layout)
        _require_equal_facts(expected, actual, path, layout)
    _warn_about_losses(facts, actual, layout)
    return facts


def _get_layout_of_suffix(path: Path) -> str | None:
    suffix = get_suffix(path)
    return conversion.BACKEND_OF_SUFFIX.get(suffix, suffix.removeprefix(".")) or None


def _is_dataset_file(name: str) -> bool:
    """Return whether a file of this name is a split or a name map of the directory that holds it."""
    words = re.split(r"[\W_]+", name.lower())
    is_table = get_suffix(Path(name)).removeprefix(".") in ("", "txt", "json", "ndjson", "pq", *TABLE_FORMATS)
    return is_table and not name.startswith(".") and any(word in SPLIT_CODES or word.endswith("2id") for word in words)


def _require_separate_source(data: Any, output_paths: list[Path]) -> None:
    """Refuse to replace the source file, or to change how the source directory is read."""
    if not isinstance(data, str | os.PathLike):
        return
    is_benchmark = isinstance(data, str) and data.lower() in cards.list_datasets()
    source = get_data_directory() / str(data).lower() if is_benchmark else Path(data).expanduser()
    source_paths = [source]
    if source.is_dir():
        source_paths += [file for file in source.iterdir() if _is_dataset_file(file.name)]
    for output_path in output_paths:
        joins_source = _is_dataset_file(output_path.name) and _is_same_file(output_path.parent, source)
        if joins_source or any(_is_same_file(output_path, source_path) for source_path in source_paths):
            raise TkgcError(f"writing {output_path} would change the source {data}; choose another destination")


def _is_same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


def _require_no_other_dataset(directory: Path) -> None:
    """Refuse a directory with data files that no layout writes: they would be read along with the new ones."""
    for file in sorted(directory.iterdir()) if directory.is_dir() else ():
        if file.name not in LAYOUT_FILES and file.is_file() and _is_dataset_file(file.name):
            raise TkgcError(f"{file} would be read along with the new files; remove it, or choose another destination")


def _write_layout(facts: Facts, layout: str, path: Path) -> None:
    if layout in TABLE_FORMATS:
        write_table(facts.to_frame(), path, layout)
    elif layout in DIRECTORY_WRITERS:
        path.mkdir()
        DIRECTORY_WRITERS[layout](facts, path)
    else:
        conversion.save_graph(EdgeLayout(facts).select(), layout, path)


def _read_back(staged_path: Path, destination: Path, layout: str) -> Facts:
    try:
        with suppress_log():  # reading the source has already logged the same warnings
            return read_unsplit(staged_path)
    except TkgcError as error:
        reason = str(error).replace(str(staged_path), str(destination))
        raise TkgcError(f"{destination} was not written: as {layout}, it would not read back ({reason})") from None


def _require_equal_facts(expected: Facts, actual: Facts, destination: Path, layout: str) -> None:
    missing_names = _list_used_names(expected) - _list_used_names(actual)
    if missing_names:
        problem = f"as {layout}, the name {format_name(min(missing_names))} would read back changed"
    elif actual.calendar and not expected.calendar:
        problem = "its integer times would read back as dates; use --to ids, or give their --unit"
    elif actual.calendar != expected.calendar or actual.fingerprint != expected.fingerprint:
        problem = f"as {layout}, its facts would read back changed; choose another layout"
    else:
        return
    raise TkgcError(f"{destination} was not written: {problem}")


def _list_used_names(facts: Facts) -> set[str]:
    """Return the names of the entities and relations that occur in a fact."""
    entity_indices = pd.unique(np.concatenate([facts.subject, facts.object]))
    entities = {facts.entities[index] for index in entity_indices}
    return entities | {facts.relations[index] for index in pd.unique(facts.relation)}


def _warn_about_losses(source: Facts, written: Facts, layout: str) -> None:
    if split_count := len(written) - len(source):
        log.warning(f"the {layout} layout has one date a line, so {split_count} facts become two open-ended facts each")
    if source.schema and not written.schema:
        log.warning(f"the {layout} layout has no node types; they remain only as a part of the names")
    entity_count = len(source.entities) - len(written.entities)
    relation_count = len(source.relations) - len(written.relations)
    if entity_count or relation_count:
        log.warning(
            f"the {layout} layout cannot hold the {entity_count} entities and {relation_count} relations "
            "that are in no fact"
        )
    elif layout == "dgl" and _map_relation_ids(source) != _map_relation_ids(written):
        log.warning("the dgl layout cannot hold the ids of relations that are in no fact")


def _map_relation_ids(facts: Facts) -> dict[str, int]:
    return dict(zip(facts.relations, facts.get_source_ids("relation").tolist(), strict=True))
