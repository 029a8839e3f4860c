"""A model's embeddings, and its view of each query, by name."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tkgc.data.tables.writers import TABLE_FORMATS, write_table
from tkgc.data.time import timestamps
from tkgc.errors import TkgcError, require_choice
from tkgc.files import read_json, require_new_destination, write_atomically, write_json
from tkgc.models.base import BaseScorer
from tkgc.ranking.precision import use_full_precision
from tkgc.ranking.task import Task, add_inverse_facts

_BATCH_SIZE = 2048
_MANIFEST = ".tkgc-export.json"
# An export without a manifest has only these tables, and they are recognized by their header.
_STANDARD_FILES = [f"{name}.{suffix}" for name in ("entities", "relations", "times") for suffix in ("csv", "tsv")]
_STANDARD_HEADERS = (b"name,0,1", b"name\t0\t1")


def get_embeddings(scorer: BaseScorer, task: Task, kind: str) -> pd.DataFrame:
    """Return the table `kind` of `scorer`, indexed by name."""
    tables = _get_tables(scorer)
    if kind == "entities" and kind not in tables:
        raise TkgcError("this model has no vector for each entity; ltgq, teast and echo+ltgq have them")
    require_choice("table", kind, tables)
    return _name_rows(kind, tables[kind], task)[1]


def describe_queries(scorer: BaseScorer, task: Task, split: str) -> pd.DataFrame:
    """Return a row for each query of `split`, with the values that `scorer.describe` gives for it."""
    facts = task.protocol.rows.get_split(split)
    subject, relation, _ = add_inverse_facts(facts)
    times = np.tile(task.protocol.get_query_times(facts)[0], 2)
    queries = task.create_queries(subject, relation, times).to(scorer.device)
    with use_full_precision(scorer):
        blocks = [
            scorer.describe(queries[start : start + _BATCH_SIZE]) for start in range(0, len(queries), _BATCH_SIZE)
        ]
    names = blocks[0] if blocks else ()
    columns = {name: torch.cat([block[name] for block in blocks]).cpu().numpy() for name in names}
    frame = facts.take(np.tile(np.arange(len(facts)), 2)).to_frame().drop(columns="split")
    return frame.assign(side=np.repeat(["object", "subject"], len(facts)), **columns)


def export_tables(scorer: BaseScorer, task: Task, directory: Path, format: str, overwrite: bool) -> list[Path]:
    """Write a file for each table of `scorer`, and remove those of an earlier export that are still unchanged."""
    require_choice("format", format, TABLE_FORMATS)
    require_new_destination(directory, overwrite)
    if not (tables := _get_tables(scorer)):
        raise TkgcError("this model has no table of embeddings; ltgq, teast and echo+ltgq have them")
    train = task.facts.get_split("train")
    entity_rows = np.concatenate([train.subject, train.object[train.object != train.subject]])
    fact_counts = np.bincount(entity_rows, minlength=len(train.entities))
    digests = {}
    with write_atomically(directory, _list_exported_files(directory)) as staged_directory:
        for name, table in tables.items():
            row_kind, frame = _name_rows(name, table, task)
            if row_kind == "entities":
                frame.insert(0, "training_facts", fact_counts[: len(frame)])
            file = staged_directory / f"{name}.{format}"
            write_table(frame.reset_index(), file)
            digests[file.name] = _hash_file(file)
        write_json(staged_directory / _MANIFEST, digests)
    return [directory / name for name in digests]


def _get_tables(scorer: BaseScorer) -> dict[str, Tensor]:
    with use_full_precision(scorer):
        return {name.replace(".", "_"): table.detach() for name, table in scorer.embeddings().items()}


def _name_rows(name: str, table: Tensor, task: Task) -> tuple[str | None, pd.DataFrame]:
    """Return what the rows stand for, by the table's name or else its length, and the table without reciprocals."""
    facts, graph = task.facts, task.graph
    lengths = {"entities": graph.entities, "relations": graph.relations, "times": graph.times}
    by_length = [kind for kind, length in lengths.items() if length == len(table)]
    by_name = [kind for kind in lengths if kind[:4] in name and (kind in by_length or kind == name)]
    row_kind = next(iter(by_name), by_length[0] if len(by_length) == 1 else None)
    times = list(timestamps.format_times(task.timeline.to_times(task.steps), facts.calendar))
    row_names = {"entities": facts.entities, "relations": facts.relations, "times": times, None: range(len(table))}
    index = pd.Index(row_names[row_kind][: len(table)], name="name")  # an entity added after training has no row
    vectors = table[: len(index)].reshape(len(index), -1).cpu().numpy()
    return row_kind, pd.DataFrame(vectors, index, copy=True).rename(columns=str)


def _list_exported_files(directory: Path) -> list[str]:
    files = {file.name: file for file in directory.glob("*") if file.is_file()}
    if _MANIFEST in files:
        digests = read_json(files[_MANIFEST])
        return [name for name, file in files.items() if name in digests and _hash_file(file) == digests[name]]
    return [name for name in _STANDARD_FILES if name in files and _has_standard_header(files[name])]


def _has_standard_header(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.readline().startswith(_STANDARD_HEADERS)


def _hash_file(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
