"""A hash of a user's model that changes when its code does, but not with comments, layout or unrelated code."""

import dis
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

_LIBRARY_DIRECTORIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_CARD_ATTRIBUTES = ("presets", "search_space", "display_name")
_SCALAR_TYPES = (bool, int, float, complex, str, bytes, type(None))


@cache
def hash_class(model: type) -> str:
    """Return `<interpreter tag>-<digest>` over the bytecode of `model` and of the user's code that it refers to.

    Bytecode exists in notebooks and workers, where source does not. It differs between Python versions, hence the tag.
    """
    tokens = _Tokenizer(model.__module__.partition(".")[0]).tokenize(model)
    return f"{sys.implementation.cache_tag}-{hashlib.sha256(repr(list(tokens)).encode()).hexdigest()[:16]}"


def has_source_changed(stored_hash: str | None, current_hash: str | None) -> bool:
    """Return whether two hashes show a change. A missing hash, or one from another Python version, shows none."""
    if not stored_hash or not current_hash:
        return False
    return stored_hash != current_hash and stored_hash.rpartition("-")[0] == current_hash.rpartition("-")[0]


class _Tokenizer:
    def __init__(self, package: str) -> None:
        self.package = package
        self.visited: dict[int, Any] = {}

    def tokenize(self, value: Any) -> Iterator[str]:
        if isinstance(value, _SCALAR_TYPES):
            yield repr(value)
        elif isinstance(value, frozenset | set):
            yield from sorted(token for item in value for token in self.tokenize(item))
        elif isinstance(value, tuple):
            for item in value:
                yield from self.tokenize(item)
        elif id(value) not in self.visited:
            self.visited[id(value)] = value
            yield from self._tokenize_object(value)

    def _tokenize_object(self, value: Any) -> Iterator[str]:
        if isinstance(value, list | dict):
            yield from self.tokenize(tuple(value.items() if isinstance(value, dict) else value))
        elif isinstance(value, property | cached_property):
            yield from self.tokenize(value.fget if isinstance(value, property) else value.func)
        elif (callable(value) and hasattr(value, "__wrapped__")) or isinstance(value, classmethod):
            yield from self.tokenize(value.__wrapped__)
        elif isinstance(value, type | FunctionType) and not self._is_user_module(value.__module__):
            yield value.__name__
        elif isinstance(value, type):
            members = {name: member for name, member in vars(value).items() if _is_behavioural(name, member)}
            yield from self.tokenize((value.__bases__, *sorted(members.items())))
        elif isinstance(value, FunctionType):
            yield from self.tokenize((value.__defaults__, value.__kwdefaults__))
            yield from self._tokenize_code(value.__code__, value.__globals__)
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # an empty cell
                    yield from self.tokenize(cell.cell_contents)

    def _tokenize_code(self, code: CodeType, namespace: dict[str, Any]) -> Iterator[str]:
        for instruction in dis.get_instructions(code):
            argument = instruction.argval
            yield instruction.opname
            if isinstance(argument, CodeType):
                yield from self._tokenize_code(argument, namespace)
                continue
            yield from self.tokenize(argument)
            if instruction.opname == "LOAD_GLOBAL":
                target = namespace.get(argument)
                if isinstance(target, ModuleType) and self._is_user_module(target.__name__):
                    target = tuple(vars(target).get(name) for name in code.co_names)
                yield from self.tokenize(target)

    def _is_user_module(self, name: str | None) -> bool:
        package = (name or "").partition(".")[0]
        if package in (self.package, "__main__"):
            return True
        file = getattr(sys.modules.get(package), "__file__", None)
        return (
            package != "tkgc"
            and file is not None
            and not file.startswith(_LIBRARY_DIRECTORIES)
            and "site-packages" not in file
        )


def _is_behavioural(name: str, member: Any) -> bool:
    if name.startswith("__"):
        return inspect.isfunction(member) and "annotate" not in name
    return name not in _CARD_ATTRIBUTES
