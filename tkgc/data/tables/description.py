"""Reporting how a table was read: as text for the user, and as JSON values for a run to store."""

from typing import Any

from tkgc.data.facts import Facts
from tkgc.data.tables.schema import TableSchema
from tkgc.data.tables.suggestions import join_names
from tkgc.data.time import timestamps
from tkgc.data.time.numbers import UNIX_EPOCH


def get_stored_schema(schema: TableSchema) -> dict[str, Any]:
    """Return what `resolve_schema` needs to read a later table in the same way."""
    if schema.is_positional:
        return {}
    return {
        "columns": schema.get_column_names(),
        "ignored_columns": schema.get_ignored_names(),
        "shape": {"has_header": schema.layout.headers is not None, "width": schema.layout.width},
    }


def describe_source(schema: TableSchema, facts: Facts) -> list[str]:
    """Return the lines of `Facts.source_description`."""
    assignments = ", ".join(f"{role}={column}" for role, column in schema.get_column_names().items())
    lines = [f"columns: {assignments}"]
    if "relation_name" in facts.read_options:
        lines.append(f"one relation: {facts.read_options['relation_name']}")
    if ignored_names := schema.get_ignored_names():
        lines.append(f"ignored columns: {join_names(ignored_names)}")
    lines.append(f"times: {_describe_notation(facts)}")
    lines.append(f"first fact: {_describe_first_fact(facts)}")
    return ["".join(character if character.isprintable() else " " for character in line) for line in lines]


def _describe_notation(facts: Facts) -> str:
    options = facts.read_options
    if not facts.calendar:
        return "integer steps"
    if "time_format" in options:
        return f"dates in the format {options['time_format']}"
    if options.get("origin") == UNIX_EPOCH:
        return f"Unix {options['unit']}s"
    if "origin" in options:
        return f"{options['unit']}s since {options['origin']}"
    if "date_order" in options:
        return f"dates in the order {options['date_order']}"
    return "years" if options.get("unit") == "year" else "dates"


def _describe_first_fact(facts: Facts) -> str:
    names = facts.entities[facts.subject[0]], facts.relations[facts.relation[0]], facts.entities[facts.object[0]]
    start, end = (timestamps.format_times(times[:1], facts.calendar)[0] for times in (facts.start, facts.end))
    time = (start or "undated") if start == end else f"{start or '?'} to {end or '?'}"
    return " | ".join([*(name[:100] for name in names), time])
