"""Sending a user's model class to a worker process, by value where the worker cannot import it."""

import inspect
import io
from types import FunctionType
from typing import Any, ForwardRef, TypeAliasType

import cloudpickle

from tkgc.settings import SIGNATURE_OPTIONS


class _ModelPickler(cloudpickle.Pickler):
    """cloudpickle evaluates every annotation, and pickles a `type` alias by a name that the worker lacks."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, TypeAliasType):
            return _create_alias, (value.__name__, _get_alias_value(value))
        if isinstance(value, FunctionType):
            _quote_undefined_annotations(value)
        return super().reducer_override(value)


def pickle_classes(classes: dict[str, Any]) -> bytes:
    """Return bytes from which `pickle.loads` restores `classes` in another process."""
    buffer = io.BytesIO()
    _ModelPickler(buffer).dump(classes)
    return buffer.getvalue()


def _create_alias(name: str, value: Any) -> Any:
    return TypeAliasType(name, value)


def _get_alias_value(alias: TypeAliasType) -> Any:
    try:
        return alias.__value__
    except NameError:
        return Any


def _quote_undefined_annotations(function: FunctionType) -> None:
    try:
        inspect.get_annotations(function)
    except NameError:
        annotations = inspect.get_annotations(function, format=SIGNATURE_OPTIONS["annotation_format"])
        function.__annotations__ = {name: _quote_annotation(value) for name, value in annotations.items()}


def _quote_annotation(annotation: Any) -> Any:
    if isinstance(annotation, ForwardRef):
        return annotation.__forward_arg__
    return Any if "ForwardRef(" in repr(annotation) else annotation  # a nested one holds its module's globals
