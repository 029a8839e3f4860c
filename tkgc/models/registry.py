"""Models by name: built in, registered by the user, installed as an entry point, or given by import path."""

from collections.abc import Callable
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import cast

from tkgc import cards
from tkgc.errors import TkgcError, create_unknown_name_error
from tkgc.models.base import BaseScorer
from tkgc.models.source_hash import hash_class

_REGISTERED: dict[str, type[BaseScorer]] = {}


def register[Model: type[BaseScorer]](name: str) -> Callable[[Model], Model]:
    """Return a class decorator that makes a `Scorer` or `GraphScorer` available by `name`."""

    def add_model(model: Model) -> Model:
        if "+" in name:
            raise TkgcError(f"cannot register {name!r}: in a model's name, + means a combination")
        if name.lower() in cards.list_models() and not model.__module__.startswith("tkgc."):
            raise TkgcError(f"{name!r} is a built-in model; register yours under another name")
        _REGISTERED[name.lower()] = model
        return model

    return add_model


def find_model(name: str) -> type[BaseScorer]:
    """Return the class of the model `name`. It imports no path, so a name from a stranger's run is safe."""
    name = name.lower()
    if name in cards.list_models() and name not in _REGISTERED:
        (file,) = Path(__file__).parent.glob(f"*/{name.replace('-', '_')}.py")
        import_module(f"tkgc.models.{file.parent.name}.{file.stem}")
    if name in _REGISTERED:
        return _REGISTERED[name]
    installed = entry_points(group="tkgc.models")
    if name not in installed.names:
        raise create_unknown_name_error("model", name, sorted({*cards.list_models(), *_REGISTERED, *installed.names}))
    return register(name)(installed[name].load())


def get_parts(name: str) -> list[str]:
    """Return the two models of a combination such as `echo+ltgq`, or none for a single model."""
    return name.split("+") if "+" in name else []


def get_card(name: str) -> cards.Card:
    """Return a built-in model's card, or one from a class's `presets`, `search_space` and `display_name`."""
    if name in cards.list_models():
        return cards.list_models()[name]
    model = find_model(name)
    return {
        "summary": (model.__doc__ or "").strip().partition("\n")[0],
        "display_name": getattr(model, "display_name", name),
        "presets": {"quick": {}, **getattr(model, "presets", {})},
        "search": dict(getattr(model, "search_space", {})),
        "published": {},
    }


def reads_history(name: str) -> bool:
    """Return whether the model, or a part of it, reads facts when it scores."""
    return any(find_model(part).reads_history for part in get_parts(name) or [name])


def compute_source_hash(name: str) -> str | None:
    """Return a hash of the code of a user's model, or None for a built-in one."""
    custom_parts = [part for part in get_parts(name) or [name] if part not in cards.list_models()]
    return hash_class(cast(type, find_model(custom_parts[0]))) if custom_parts else None


def resolve_model_name(model: str | type[BaseScorer]) -> str:
    """Return the registered name for a name, a class, or an import path such as `my_package.models:MyModel`."""
    if isinstance(model, str) and get_parts(model):
        return _resolve_combination_name(model)
    if isinstance(model, str) and ":" not in model:
        find_model(model)
        return model.lower()
    try:
        model_class = resolve_name(model) if isinstance(model, str) else model
    except (ImportError, AttributeError, ValueError) as error:
        raise TkgcError(f"cannot import the model {model}: {error}") from None
    if not (isinstance(model_class, type) and issubclass(model_class, BaseScorer)):
        raise TkgcError(f"{model} is not a subclass of tkgc.Scorer or tkgc.GraphScorer")
    for name, registered in _REGISTERED.items():
        if registered is model_class:
            return name
    register(model_class.__name__.lower())(model_class)
    return model_class.__name__.lower()


def _resolve_combination_name(model: str) -> str:
    """The part whose card has settings for a gate comes first."""
    names = [resolve_model_name(part.strip()) for part in get_parts(model)]
    names.sort(key=lambda name: "gate" not in get_card(name))
    if len(names) != 2 or "gate" not in get_card(names[0]) or reads_history(names[1]):
        raise TkgcError(f"cannot combine {model}: a combination is echo and one embedding model, as in echo+ltgq")
    return "+".join(names)
