"""Assigning roles to the columns of a table that has headers."""

import re

from tkgc.data.tables import headers
from tkgc.data.tables.headers import DATE_PART_ROLES, ENTITY_ROLES, ENTITY_STEMS, PLAIN_STEM_COUNT, ROLE_PATTERNS
from tkgc.data.tables.layout import Layout, is_number
from tkgc.data.time.parsing import looks_like_date, looks_like_numeric_date

_TIME_OF_DAY_PATTERN = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)? *([ap]m)?", re.IGNORECASE)
_HHMM_PATTERN = re.compile(r"[012]?\d[0-5]\d")


def holds_dates(layout: Layout, index: int) -> bool:
    """Whether a column holds dates. Under a header that suggests a time, so do numeric dates and an empty sample."""
    if layout.is_mostly(index, looks_like_date):
        return True
    has_time_header = layout.headers is not None and headers.suggests_time(layout.headers[index])
    return has_time_header and (layout.is_mostly(index, looks_like_numeric_date) or not layout.get_values(index))


class RoleMatcher:
    """Completes the roles that the user gave with those that the headers suggest.

    After `match`, `roles` maps each role to a column index, and `conflicts` lists what the headers leave ambiguous.
    """

    def __init__(self, layout: Layout, explicit_roles: dict[str, int]) -> None:
        self.layout = layout
        self.headers = layout.headers or []
        self.keys = [headers.normalize_header(header) for header in self.headers]
        self.explicit_roles = explicit_roles
        self.roles = dict(explicit_roles)
        self.conflicts: list[str] = []

    def match(self, has_relation_name: bool) -> None:
        self._match_entities()
        if not has_relation_name:
            self._match_role("relation")
        self._match_role("split")
        self._match_times()

    def _find_unassigned(self, pattern: str) -> list[int]:
        return [index for index in headers.find_headers(self.keys, pattern) if index not in self.roles.values()]

    def _add_conflict(self, role: str, first_index: int, second_index: int) -> None:
        first, second = self.headers[first_index], self.headers[second_index]
        if first == second:
            self.conflicts.append(f"has two columns called {first!r}, and either could be the {role}")
        else:
            self.conflicts.append(f"has the columns {first!r} and {second!r}, and either could be the {role}")

    def _assign_first(self, role: str, indices: list[int]) -> None:
        if role not in self.roles and indices:
            self.roles[role] = indices[0]
            if len(indices) > 1:
                self._add_conflict(role, *indices[:2])

    def _match_role(self, role: str, excluded: frozenset[int] = frozenset()) -> None:
        for pattern in ROLE_PATTERNS[role]:
            self._assign_first(role, [index for index in self._find_unassigned(pattern) if index not in excluded])

    def _find_entity_columns(self, stem: str, suffix: str = "|name|label|id") -> list[int]:
        indices = self._find_unassigned(f"(?:{stem})(?:entity|node)?(?:{suffix})")
        return [index for index in indices if not self._is_time_under_entity_header(index)]

    def _is_time_under_entity_header(self, index: int) -> bool:
        """`t` is the tail or the time, and `from` and `to` are entities or the ends of an interval."""
        if self.keys[index] == "t":
            time_pattern = "|".join([*ROLE_PATTERNS["time"], *ROLE_PATTERNS["start"], "year"])
            has_other_time = len(headers.find_headers(self.keys, time_pattern)) > 1
            has_other_object = any(self._find_unassigned(f"(?:{stem})(?:id|name)?") for _, stem in ENTITY_STEMS[:5])
            return has_other_object or not (has_other_time or "h" in self.keys)
        return self.keys[index] in ("from", "to") and self.layout.is_mostly(index, looks_like_date)

    def _match_entities(self) -> None:
        """Prefer a pair of headers that belong together, such as `source` and `target`, to unrelated ones."""
        roles = [role for role in ENTITY_ROLES if role not in self.roles]
        stems = [dict(zip(ENTITY_ROLES, pair, strict=True)) for pair in ENTITY_STEMS]
        candidates = [{role: self._find_entity_columns(pair[role]) for role in roles} for pair in stems]
        complete_ranks = [rank for rank, columns in enumerate(candidates) if all(columns.values())]
        for role in roles:
            ranks = [rank for rank, columns in enumerate(candidates) if columns[role]]
            if not ranks:
                continue
            rank = complete_ranks[0] if complete_ranks else ranks[0]
            self._assign_entity(role, stems[rank][role])
            if rank >= PLAIN_STEM_COUNT:
                rival_ranks = [other for other in ranks if other < PLAIN_STEM_COUNT or other in complete_ranks]
                for other in rival_ranks:
                    if other != rank and not self._holds_years(candidates[other][role][0]):
                        self._add_conflict(role, self.roles[role], candidates[other][role][0])
        self._drop_unpaired_id()
        self._match_entity_types()

    def _drop_unpaired_id(self) -> None:
        """Beside `source` and `target`, a lone `source_id` may identify a news source, not the subject."""
        id_roles = [role for role in ENTITY_ROLES if f"{role}_id" in self.roles and role in self.roles]
        if len(id_roles) == 1 and f"{id_roles[0]}_id" not in self.explicit_roles:
            (role,) = id_roles
            if not self.keys[self.roles[role]].endswith(("name", "label")):
                del self.roles[f"{role}_id"]

    def _holds_years(self, index: int) -> bool:
        return self.keys[index] in ("from", "to") and self.layout.is_mostly(index, is_number)

    def _assign_entity(self, role: str, stem: str) -> None:
        """Take the names. An id column beside them distinguishes the entities that share a name."""
        for suffix in ("", "name", "label", "id"):
            self._assign_first(role, self._find_entity_columns(stem, suffix))
        self._assign_first(f"{role}_id", self._find_entity_columns(stem, "id"))

    def _match_entity_types(self) -> None:
        type_columns = {}
        for role in ENTITY_ROLES:
            if role in self.roles:
                stem = re.sub("(?<=.)(name|label|id)$", "", self.keys[self.roles[role]])
                type_columns[f"{role}_type"] = self._find_unassigned(f"{re.escape(stem)}(?:type|kind|class)")
        if len(type_columns) == 2 and all(type_columns.values()):
            for role, indices in type_columns.items():
                self._assign_first(role, indices)

    def _match_times(self) -> None:
        times_of_day = frozenset(index for index in range(len(self.keys)) if self._holds_times_of_day(index))
        if "year" not in self.explicit_roles:
            self._match_role("time", times_of_day)
        self._match_role("start", times_of_day)
        self._match_role("end", times_of_day)
        self._separate_points_from_intervals()
        if not {"time", "start"} & self.roles.keys():
            self._match_role("year")
            # Without a year, a lone `month` or `day` column holds the whole time.
            lone_parts = self._find_unassigned("month|day")
            if "year" not in self.roles and len(lone_parts) == 1:
                self.roles["time"] = lone_parts[0]
        elif "time" in self.roles and self.keys[self.roles["time"]] == "year":
            self.roles["year"] = self.roles.pop("time")
            self.explicit_roles = {**self.explicit_roles, "year": self.roles["year"]}
        for role, part_roles in DATE_PART_ROLES.items():
            if role in self.roles and not self.layout.is_mostly(self.roles[role], looks_like_date):
                for part_role in part_roles:
                    self._match_role(part_role)
        self._check_ignored_dates()

    def _holds_times_of_day(self, index: int) -> bool:
        if "time" not in self.keys[index]:
            return False
        if self.layout.is_mostly(index, _TIME_OF_DAY_PATTERN.fullmatch):
            return True
        has_date_column = any(key.endswith("date") for key in self.keys)
        return has_date_column and self.layout.is_mostly(index, _HHMM_PATTERN.fullmatch)

    def _separate_points_from_intervals(self) -> None:
        """A table may have points in one column and intervals in two others, but no row may have both."""
        point_role = "year" if "year" in self.roles else "time"
        if point_role not in self.roles or "start" not in self.roles:
            return
        indices = self.roles[point_role], self.roles["start"]
        rows = [row for row in self.layout.rows if len(row) > max(indices)]
        if point_role == "time" and not any(all(row[index] for index in indices) for row in rows):
            return
        if "start" not in self.explicit_roles and point_role in self.explicit_roles:
            del self.roles["start"]
            if "end" not in self.explicit_roles:
                self.roles.pop("end", None)
        elif point_role not in self.explicit_roles:
            if "start" not in self.explicit_roles:
                self._add_conflict("time", *indices)
            del self.roles[point_role]

    def _check_ignored_dates(self) -> None:
        """An ignored column of dates may be the missing end of an interval, or a finer time than `year`."""
        if {"time", "start", "year"} & self.explicit_roles.keys():
            return
        unassigned = [index for index in self._find_unassigned(".*") if holds_dates(self.layout, index)]
        if not unassigned:
            return
        if "start" in self.roles and "end" not in self.roles:
            start, other = self.headers[self.roles["start"]], self.headers[unassigned[0]]
            self.conflicts.append(f"has a start in {start!r}, and dates in {other!r} that could be its end")
            self.roles["end"] = unassigned[0]
        elif "year" in self.roles and "day" not in self.roles:
            self._add_conflict("time", self.roles.pop("year"), unassigned[0])
            self.roles.pop("month", None)
            self.roles["time"] = unassigned[0]
