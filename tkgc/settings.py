"""Typed settings. The keyword parameters of a class are its settings; their annotations validate the values."""

import ast
import inspect
import math
import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, TypeAliasType, Union, get_args, get_origin

from tkgc.errors import TkgcError, require_choice

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # A name imported under TYPE_CHECKING becomes a ForwardRef instead of a NameError.
    SIGNATURE_OPTIONS: dict[str, Any] = {"annotation_format": Format.FORWARDREF}
else:
    SIGNATURE_OPTIONS: dict[str, Any] = {}


@dataclass(frozen=True)
class Constraint:
    """A condition on a setting's value, for use in `Annotated`. `description` completes "must be ..."."""

    predicate: Callable[[Any], bool]
    description: str


Count = Annotated[int, Constraint(lambda value: value >= 0, "at least 0")]
Size = Annotated[int, Constraint(lambda value: value >= 1, "at least 1")]
Weight = Annotated[float, Constraint(lambda value: 0 <= value < math.inf, "at least 0")]
Positive = Annotated[float, Constraint(lambda value: 0 < value < math.inf, "above 0")]
Fraction = Annotated[float, Constraint(lambda value: 0 <= value < 1, "at least 0 and below 1")]

_FITS_INT64 = Constraint(lambda value: abs(value) <= 10**18, "at most 10^18")
_TYPE_DESCRIPTIONS = {int: "an integer", float: "a number", bool: "true or false", str: "a string"}


def get_declared_settings(owner: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the parameters of `owner` that have a default, with their annotations evaluated.

    A class whose constructor forwards `**settings` to its parent also has the parent's settings.
    """
    function = owner.__init__ if isinstance(owner, type) else owner  # type: ignore[misc]
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    settings = {}
    for name, parameter in inspect.signature(owner, **SIGNATURE_OPTIONS).parameters.items():
        if parameter.default is not parameter.empty:
            settings[name] = parameter.replace(annotation=_evaluate_annotation(parameter, namespace))
        elif parameter.kind is parameter.VAR_KEYWORD and isinstance(owner, type):
            settings = _get_inherited_settings(owner) | settings
    return settings


def resolve_settings(
    values: Mapping[str, Any], *owners: Callable[..., Any], kind: str = "setting"
) -> list[dict[str, Any]]:
    """Return each owner's settings: those in `values` validated and converted, and the defaults of the rest."""
    groups = [get_declared_settings(owner) for owner in owners]
    for name in values:
        require_choice(kind, name, [known for group in groups for known in group])
    return [
        {
            name: _validate_value(name, parameter.annotation, values[name]) if name in values else parameter.default
            for name, parameter in group.items()
        }
        for group in groups
    ]


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Return `KEY=VALUE` strings as a dictionary."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise TkgcError(f"expected KEY=VALUE, not {assignment!r}")
        values[key.strip()] = value.strip()
    return values


def _get_inherited_settings(owner: type) -> dict[str, inspect.Parameter]:
    """Return the parent's settings, without those that the constructor of `owner` passes explicitly."""
    subclass, parent, *_ = [base for base in owner.__mro__ if "__init__" in vars(base)]
    if parent.__module__ == "builtins" or parent.__module__.startswith("torch."):
        return {}
    call = _find_parent_constructor_call(vars(subclass)["__init__"])
    positional_count = 1  # the graph
    keywords = set()
    if call is not None:
        keywords = {keyword.arg for keyword in call.keywords}
        if None not in keywords:  # the call unpacks no dictionary
            return {}
        positional_count = max(sum(ast.unparse(argument) != "self" for argument in call.args), 1)
    positional_names = list(inspect.signature(parent, **SIGNATURE_OPTIONS).parameters)[:positional_count]
    explicit_names = {*positional_names, *keywords}
    return {name: setting for name, setting in get_declared_settings(parent).items() if name not in explicit_names}


@cache
def _find_parent_constructor_call(constructor: Callable[..., Any]) -> ast.Call | None:
    """Return the `__init__(...)` call in `constructor`, or None if there is none or the source is unavailable."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(constructor)))
    except (OSError, TypeError, SyntaxError):
        return None
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return next((call for call in calls if ast.unparse(call.func).endswith(".__init__")), None)


def _evaluate_annotation(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    """Where the annotation is absent, or names something undefined at run time, return the default's type."""
    annotation = parameter.annotation
    try:
        while isinstance(annotation, str | ForwardRef | TypeAliasType):
            if isinstance(annotation, TypeAliasType):
                annotation = annotation.__value__
            else:
                annotation = eval(annotation if isinstance(annotation, str) else annotation.__forward_arg__, namespace)
    except NameError:
        annotation = parameter.empty
    if annotation is not parameter.empty:
        return annotation
    return Any if parameter.default is None else type(parameter.default)


def _validate_value(name: str, annotation: Any, value: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        return _validate_value(name, annotation.__value__, value)
    if origin in (Union, UnionType):
        return _validate_union(name, arguments, value)
    if origin is Annotated:
        value = _validate_value(name, arguments[0], value)
        constraints = [metadata for metadata in arguments[1:] if isinstance(metadata, Constraint)]
        return _check_constraints(name, value, constraints)
    if origin is Literal:
        choices = {str(choice): choice for choice in arguments}
        require_choice(name, str(value), choices)
        return choices[str(value)]
    if annotation not in _TYPE_DESCRIPTIONS:
        return value
    # Convert through str, so that "3" from the command line is an int, and 2.5 or True is not.
    try:
        value = {"true": True, "false": False}[str(value).lower()] if annotation is bool else annotation(str(value))
    except (KeyError, ValueError):
        raise TkgcError(f"{name} must be {_TYPE_DESCRIPTIONS[annotation]}, not {value!r}") from None
    return _check_constraints(name, value, [_FITS_INT64] if annotation is int else [])


def _validate_union(name: str, members: tuple[Any, ...], value: Any) -> Any:
    """Convert to the first member that accepts `value`. `str` accepts anything, so it is tried last."""
    members_with_values = [member for member in members if member is not NoneType]
    members_with_values.sort(key=lambda member: member is str)
    spells_none = str not in members and isinstance(value, str) and value.lower() == "none"
    if NoneType in members and value is None:
        return None
    errors = []
    for member in members_with_values:
        try:
            return _validate_value(name, member, value)
        except TkgcError as error:
            errors.append(error)
    if NoneType in members and spells_none:
        return None
    raise errors[0]


def _check_constraints(name: str, value: Any, constraints: Iterable[Constraint]) -> Any:
    for constraint in constraints:
        if value is not None and not constraint.predicate(value):
            raise TkgcError(f"{name} must be {constraint.description}, not {value!r}")
    return value


def validate_settings[Settings](settings: Settings) -> Settings:
    """Return a dataclass of settings that a caller constructed, with each field checked against its annotation."""
    (values,) = resolve_settings(vars(settings), type(settings))
    return type(settings)(**values)
