"""Assigning roles to the columns of a table without headers, by the layouts that the field uses."""

import pandas as pd

from tkgc.data.tables import cells
from tkgc.data.tables.headers import SPLIT_CODES, TRIPLE_ROLES
from tkgc.data.tables.layout import Layout
from tkgc.data.tables.table import Table
from tkgc.data.time.numbers import is_unix_time
from tkgc.data.time.parsing import looks_like_date, looks_like_numeric_date

SINCE_PATTERN = r"<?occurs?since>?"
UNTIL_PATTERN = r"<?occurs?until>?"


def match_positions(table: Table, layout: Layout) -> tuple[dict[str, int], str | None]:
    """Return the roles for all the columns of `table`, and what is unclear about them, if anything."""
    indices = [index for index in table.frame if index >= layout.index_column_count and len(table[index].categories)]
    if len(indices) > 4:  # an empty margin, or trailing delimiters
        indices = [index for position, index in enumerate(indices) if 0 < position < 4 or _has_values(table, index)]
    if len(indices) < 3:
        return {}, "is not a table of subject, relation, object and time"
    roles = dict(zip(TRIPLE_ROLES, indices, strict=False))
    if len(indices) == 3 and _holds_times(layout, indices[2]):
        return dict(zip(("subject", "object", "time"), indices, strict=True)), None
    if len(indices) == 3:
        return roles, None
    if len(indices) == 5 and _get_values(table, indices[3]).str.fullmatch(f"{SINCE_PATTERN}|{UNTIL_PATTERN}").any():
        return roles | {"marker": indices[3], "time": indices[4]}, None

    roles["time"] = indices[3]
    if not layout.is_mostly(indices[3], _has_digit) and any(_holds_times(layout, index) for index in indices):
        return {}, "has no header, and its fourth column does not hold the times"
    # After the time comes an end, a split, or the constant that some id-coded files carry.
    for index in (index for index in indices[4:] if index < layout.width):
        values = _get_values(table, index)
        if values.isin(SPLIT_CODES).any():
            roles["split"] = index
        elif len(values) == 1 and values[0] in ("-1", "0", "1"):
            continue
        elif index == indices[4]:
            roles["end"] = index
        else:
            return {}, f"has no header, and it is unclear what column {index + 1} holds"
    return roles, None


def is_edge_list(rows: Table) -> bool:
    """Whether the columns taken as the relation and the object look like an object and a weight or label."""
    if "relation" not in rows or "time" not in rows:
        return False
    subjects, relations, objects = (_get_values(rows, role) for role in TRIPLE_ROLES)
    are_ids = bool(relations.str.isdigit().all())
    # Edge lists usually have Unix times, and the id-coded benchmarks never do.
    first_time = rows["time"][0].partition(".")[0]
    if are_ids and first_time.isdecimal() and is_unix_time(int(first_time[:20])) and len(relations) >= len(objects):
        return len(relations) > 1

    shared_count = cells.is_member(relations, subjects).sum()
    if shared_count < 2 or shared_count < len(relations) / 4:
        return False
    if not are_ids:
        return not cells.is_member(objects, subjects).any()
    # Relation ids and entity ids overlap anyway, but a graph has fewer relations than objects.
    return not objects.str.isdigit().all() or min(len(subjects), len(relations)) > 2 * len(objects)


def _get_values(table: Table, label: int | str) -> pd.Series:
    return cells.get_categories(table[label]).str.lower()


def _has_values(table: Table, index: int) -> bool:
    return bool((table[index].categories != "").any())


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _holds_times(layout: Layout, index: int) -> bool:
    return layout.is_mostly(index, lambda text: looks_like_date(text) or looks_like_numeric_date(text))
