"""Errors that a user can correct."""

from collections.abc import Collection
from difflib import get_close_matches

_MAX_LISTED_CHOICES = 8


class TkgcError(ValueError):
    """Invalid input or an invalid setting. The message names the file, line or setting."""


class UnknownNameError(TkgcError):
    """A name that is not among the valid choices."""

    name: object


def create_unknown_name_error(kind: str, name: object, choices: Collection[str]) -> UnknownNameError:
    """Return the error for a `name` that is not in `choices`. Its message suggests the most similar choices."""
    error = UnknownNameError(f"unknown {kind} {name!r}{_format_suggestions(name, choices)}")
    error.name = name
    return error


def _format_suggestions(name: object, choices: Collection[str]) -> str:
    if len(choices) <= _MAX_LISTED_CHOICES:
        return f"; choose from {', '.join(choices)}"
    folded_name = str(name).casefold()
    choice_by_key = {choice.casefold(): choice for choice in choices}
    close_matches = get_close_matches(folded_name, choice_by_key, cutoff=0.5)
    substring_matches = sorted((key for key in choice_by_key if folded_name in key), key=len)
    suggestions = [repr(choice_by_key[key]) for key in dict.fromkeys(close_matches + substring_matches[:2])]
    return f"; did you mean {', '.join(suggestions)}?" if suggestions else ""


def require_choice(kind: str, name: object, choices: Collection[str]) -> None:
    """Raise an UnknownNameError unless `name` is in `choices`."""
    if name not in choices:
        raise create_unknown_name_error(kind, name, choices)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation. torch raises a RuntimeError, on the CPU and on a GPU."""
    if isinstance(error, RuntimeError):
        is_torch_error = type(error).__name__ == "OutOfMemoryError"  # by name, to avoid importing torch
        return is_torch_error or "can't allocate memory" in str(error) or "out of memory" in str(error)
    return isinstance(error, MemoryError)
