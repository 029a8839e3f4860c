import subprocess
import sys
from typing import Literal

import pytest

from tests.helpers import write_file
from tkgc.errors import TkgcError
from tkgc.settings import Size, get_declared_settings, resolve_settings

type Width = Size
type OptionalWidth = Width | None

SCRIPT = """
{future_import}
from typing import TYPE_CHECKING
from torch import nn
import tkgc

if TYPE_CHECKING:
    from collections.abc import Sequence
    from torch import Tensor
    from tkgc.models.scorer import TrainingGraph
    from tkgc.settings import Weight

type Width = int


def multiply(factors: Sequence[Tensor], ignored: list[Tensor] | None = None) -> Tensor:
    return factors[0] * factors[1]


class Annotated(tkgc.Scorer):
    scale: Tensor

    def __init__(self, graph: TrainingGraph, dim: Width = 4, penalty_weight: Weight = 0.5):
        super().__init__()
        self.entities = nn.Embedding(graph.entities, dim)
        self.relations = nn.Embedding(graph.relations, dim)

    def encode(self, queries: tkgc.Queries) -> Tensor:
        return multiply([self.entities(queries.subject), self.relations(queries.relation)])


data = "demo:facts=100"
for invalid in ({{"dim": 2.5}}, {{"penalty_weight": "high"}}):
    try:
        tkgc.train(Annotated, data, **invalid)
    except tkgc.TkgcError as error:
        print(error)
print(tkgc.train(Annotated, data, dim="6", epochs=1, progress=False).settings["dim"])
results = tkgc.benchmark(models=[Annotated], datasets=[data], epochs=1, out="benchmark", progress=False)
print(results.rows["status"][0], results.rows["error"][0])
"""


def declare_settings(
    optional: int | None = None,
    alias: Width = 1,
    nested: OptionalWidth = 1,
    choice: Literal[1, 2] = 1,
    either: str | float = "auto",
    quoted: "Size" = 1,
):
    pass


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("optional", "3", 3),
        ("optional", "none", None),
        ("optional", None, None),
        ("alias", "3", 3),
        ("nested", "3", 3),
        ("choice", "2", 2),
        ("either", "0.5", 0.5),
        ("either", "auto", "auto"),
        ("quoted", "3", 3),
    ],
)
def test_values_are_converted_to_the_annotated_type(name, value, expected):
    actual = resolve_settings({name: value}, declare_settings)[0][name]
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "value"), [("optional", 2.5), ("alias", 0), ("nested", 0), ("choice", 3), ("quoted", 0)]
)
def test_invalid_values_are_rejected_by_name(name, value):
    with pytest.raises(TkgcError, match=name):
        resolve_settings({name: value}, declare_settings)


def test_model_with_type_checking_imports_and_aliases_trains_and_benchmarks():
    future_import = "" if sys.version_info >= (3, 14) else "from __future__ import annotations"
    script = write_file("script.py", SCRIPT.format(future_import=future_import))
    result = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert result.stdout.splitlines() == [
        "dim must be an integer, not 2.5",
        "penalty_weight must be a number, not 'high'",
        "6",
        "done ",
    ], result.stderr


class Parent:
    def __init__(self, graph=None, dim: Size = 4, weight: float = 0.5):
        pass


class Forwarding(Parent):
    def __init__(self, graph, extra: int = 1, **settings):
        super().__init__(graph, **settings)


class WithoutConstructor(Forwarding):
    pass


class Grandchild(WithoutConstructor):
    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)


class NewDefault(Parent):
    def __init__(self, graph, dim: int = 9, **settings):
        Parent.__init__(self, graph, dim, **settings)


class FixedByKeyword(Parent):
    def __init__(self, graph, **settings):
        super().__init__(graph, weight=0.0, **settings)


class FixedByPosition(Parent):
    def __init__(self, graph, **settings):
        super().__init__(graph, 8, **settings)


class NotForwarding(Parent):
    def __init__(self, graph, **ignored):
        super().__init__(graph)


@pytest.mark.parametrize(
    ("subclass", "expected"),
    [
        (Forwarding, {"dim": 4, "weight": 0.5, "extra": 1}),
        (WithoutConstructor, {"dim": 4, "weight": 0.5, "extra": 1}),
        (Grandchild, {"dim": 4, "weight": 0.5, "extra": 1}),
        (NewDefault, {"dim": 9, "weight": 0.5}),
        (FixedByKeyword, {"dim": 4}),
        (FixedByPosition, {"weight": 0.5}),
        (NotForwarding, {}),
    ],
)
def test_a_subclass_inherits_the_settings_that_it_forwards(subclass, expected):
    assert {name: setting.default for name, setting in get_declared_settings(subclass).items()} == expected
    subclass(None, **expected)


def test_inherited_settings_keep_their_constraints():
    with pytest.raises(TkgcError, match="dim must be at least 1"):
        resolve_settings({"dim": "0"}, Forwarding)
