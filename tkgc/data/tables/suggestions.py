"""The error for columns that cannot be resolved, with a `--columns` line to copy."""

import shlex
from itertools import combinations

from tkgc.data.tables.headers import ENTITY_ROLES, ROLES, split_header, suggests_time
from tkgc.data.tables.layout import Layout, is_number
from tkgc.data.time.parsing import looks_like_date, looks_like_numeric_date
from tkgc.errors import TkgcError

_MAX_LISTED_COUNT = 20
_MAX_CANDIDATE_COUNT = 30


def create_columns_error(source: str, problem: str, layout: Layout, roles: dict[str, int]) -> TkgcError:
    """Return an error that states `problem`, lists the columns, and completes `roles` with a guess."""
    roles = _guess_missing_roles(layout, roles)
    assignments = {role: layout.describe_column(index) for role, index in roles.items()}
    for role in ENTITY_ROLES:
        assignments.setdefault(role, "COLUMN")
    if not {"time", "start", "year"} & roles.keys():
        assignments["time"] = "COLUMN"
    option_value = ",".join(f"{role}={assignments[role]}" for role in ROLES if role in assignments)

    if layout.headers is not None:
        listing = f"Its headers are: {join_names(layout.headers)}"
    else:
        first_row = layout.rows[0] if layout.rows else []
        listing = f"Its first row is: {join_names([f'{number}={cell}' for number, cell in enumerate(first_row, 1)])}"
    has_spare_column = "relation" not in roles and layout.width > len(roles)
    relation_hint = " (add relation=COLUMN if a column holds the relation)" if has_spare_column else ""
    return TkgcError(
        f"{source} {problem}. {listing}\n"
        f"Name its columns{relation_hint}, for example:\n"
        f"  --columns {shlex.quote(option_value)}"
    )


def join_names(names: list[str]) -> str:
    """Return the first names as one short line of printable text."""
    listed = [name[:60] if name.isprintable() and name else repr(name[:60]) for name in names[:_MAX_LISTED_COUNT]]
    omitted_count = len(names) - len(listed)
    return ", ".join(listed) + (f" and {omitted_count:,} more" if omitted_count else "")


def _guess_missing_roles(layout: Layout, known_roles: dict[str, int]) -> dict[str, int]:
    roles = dict(known_roles)
    indices = range(layout.index_column_count, min(layout.width, _MAX_CANDIDATE_COUNT))
    candidates = [index for index in indices if index not in roles.values() and layout.get_values(index)]
    if not {"time", "start", "year"} & roles.keys():
        time_index = max(candidates, key=lambda index: _score_time(layout, index), default=None)
        if time_index is not None and any(_score_time(layout, time_index)[:-1]):
            roles["time"] = time_index
            candidates.remove(time_index)
    candidates = [index for index in candidates if not layout.is_mostly(index, looks_like_date)]

    missing_roles = [role for role in ENTITY_ROLES if role not in roles]
    choices = list(combinations(candidates, len(missing_roles)))
    if missing_roles and choices:
        known_indices = [roles[role] for role in ENTITY_ROLES if role in roles]
        best_choice = max(choices, key=lambda choice: _score_entity_pair(layout, *known_indices, *choice))
        roles |= dict(zip(missing_roles, best_choice, strict=True))
        remaining = [index for index in candidates if index not in best_choice]
        if len(remaining) == 1 and _may_be_relation(layout, remaining[0], roles):
            roles.setdefault("relation", remaining[0])
    return roles


def _score_time(layout: Layout, index: int) -> tuple[int, ...]:
    """The last element breaks ties: the first of several dates, or the last of several numbers."""
    holds_dates = layout.is_mostly(index, looks_like_date)
    return (
        holds_dates,
        layout.headers is not None and suggests_time(layout.headers[index]),
        layout.is_mostly(index, looks_like_numeric_date),
        layout.is_mostly(index, is_number),
        -index if holds_dates else index,
    )


def _score_entity_pair(layout: Layout, first_index: int, second_index: int) -> tuple[float, ...]:
    """Subjects and objects tend to be of one kind, and to share values and a header word."""
    first_values, second_values = (set(layout.get_values(index)) for index in (first_index, second_index))
    numeric_count = sum(layout.is_mostly(index, is_number) for index in (first_index, second_index))
    shares_last_word = False
    if layout.headers is not None:
        first_words, second_words = (split_header(layout.headers[index]) for index in (first_index, second_index))
        shares_last_word = first_words[-1:] == second_words[-1:]
    shared_count = len(first_values & second_values)
    is_edge_list = layout.headers is None and numeric_count == 2 and second_index == 1
    surrounds_one_column = second_index - first_index == 2 and layout.width <= 5
    return (
        is_edge_list or (shares_last_word and not numeric_count),
        shared_count / 4 if numeric_count else shared_count,  # small numbers, such as scores, coincide by chance
        shares_last_word,
        numeric_count != 1,
        surrounds_one_column,
    )


def _may_be_relation(layout: Layout, index: int, roles: dict[str, int]) -> bool:
    """A numeric column after the two entities is more likely a weight."""
    return roles["subject"] < index < roles["object"] or not layout.is_mostly(index, is_number)
