"""Reading any supported source as Facts."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from tkgc import cards, settings
from tkgc.data.demo import demo
from tkgc.data.download import fetch_benchmark
from tkgc.data.facts import Facts
from tkgc.data.graphs import conversion
from tkgc.data.options import ReadOptions
from tkgc.data.splits import assign_splits
from tkgc.data.tables.assembly import assemble_facts
from tkgc.data.tables.columns import read_fact_table
from tkgc.data.tables.directories import read_directory, restore_id_maps
from tkgc.data.tables.frames import is_frame
from tkgc.data.windows import select_window
from tkgc.errors import TkgcError, create_unknown_name_error
from tkgc.keywords import ReadKeywords


def read(data: Any, **options: Unpack[ReadKeywords]) -> Facts:
    """Read a dataset, and make the splits that it lacks.

    Args:
        data: A benchmark's name, `demo`, a file, a directory, a pandas or polars frame, an Arrow table,
            a PyG or DGL graph, or Facts.
        **options: The reading options, such as `columns`, `since` and `split`.
    """
    read_options = ReadOptions.of(options)
    facts = read_source(data, read_options)
    return assign_splits(facts, read_options, keep_empty_valid=isinstance(data, Facts))


def read_unsplit(data: Any, **options: Any) -> Facts:
    """As `read`, without making splits."""
    return read_source(data, ReadOptions.of(options))


def read_source(data: Any, options: ReadOptions, reference: Facts | None = None) -> Facts:
    """Read `data` with `options`, and with those reading options of `reference` that fit it."""
    if isinstance(data, Facts):
        facts = data
    elif is_frame(data):
        facts = _read_table(data, options, reference)
    elif not isinstance(data, str | os.PathLike):
        facts = _read_graph(data, options, reference)
    elif isinstance(data, str) and data.partition(":")[0] == "demo":
        facts = _generate_demo(data)
    elif isinstance(data, str) and data.lower() in cards.list_datasets():
        facts = _read_benchmark(data.lower(), options)
    else:
        facts = _read_path(Path(data).expanduser(), options, reference)
    return select_window(facts, options)


def _read_table(data: Any, options: ReadOptions, reference: Facts | None) -> Facts:
    if reference is None:
        return assemble_facts([read_fact_table(data, options, {})], options)
    table = read_fact_table(data, options, reference.read_options)
    return assemble_facts([table], options, id_maps=restore_id_maps(table, reference), reference=reference)


def _read_graph(graph: Any, options: ReadOptions, reference: Facts | None) -> Facts:
    if reference is not None and options.unit is None:
        stored = reference.read_options
        unit = stored.get("unit") if reference.calendar else "step"
        options = replace(options, origin=stored.get("origin"), unit=unit)
    return conversion.from_graph(graph, options)


def _generate_demo(specification: str) -> Facts:
    assignments = settings.parse_assignments(specification.split(":")[1:])
    facts = demo(**settings.resolve_settings(assignments, demo)[0])
    return replace(facts, name=specification.replace(":", "-").replace("=", ""))


def _read_benchmark(name: str, options: ReadOptions) -> Facts:
    card = cards.list_datasets()[name]
    if options.unit is None and options.time_format is None:
        options = replace(options, **card.get("read_options", {}))
    return replace(read_directory(fetch_benchmark(name, card), options), name=name)


def _read_path(path: Path, options: ReadOptions, reference: Facts | None) -> Facts:
    if not path.exists():
        if path.suffix or len(path.parts) > 1:
            raise TkgcError(f"{path} does not exist")
        error = create_unknown_name_error("dataset", str(path), ["demo", *cards.list_datasets()])
        raise TkgcError(f"{error}, or give a path")
    if path.is_dir():
        facts = read_directory(path, options, reference)
    elif path.suffix.lower() in conversion.BACKEND_OF_SUFFIX:
        facts = _read_graph(conversion.open_graph(path), options, reference)
    else:
        facts = _read_table(path, options, reference)
    return replace(facts, name=path.resolve().name.split(".")[0] or "data")
