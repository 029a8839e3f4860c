"""The facts behind an answer as text."""

from typing import Any


def format_period(fact: dict[str, Any]) -> str:
    """Return the time of `fact`, or its start and end."""
    start, end = fact["time"], fact.get("end", fact["time"])
    return str(start) if start == end else f"{start} to {end}"


def describe_evidence(fact: dict[str, Any]) -> str:
    """Return one of the facts in `evidence` as a line."""
    return f"{fact['subject']} | {fact['relation']} | {fact['object']} | {format_period(fact)} ({fact['effect']:+.2f})"
