"""Which fields of a component are static, and how a component behaves as a pytree."""

import collections.abc
import dataclasses
import sys
import typing
from types import ModuleType

import jax
import numpy as np
import pytest

import jaxgraph as jg
from jaxgraph.core.component import get_structure_key, get_value_key, group_by_structure

pytestmark = pytest.mark.core

FUTURE_IMPORT = "from __future__ import annotations\n"
PREAMBLE = """
import collections.abc, typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Optional, Union
import numpy as np
from jaxgraph import component

Count = int
type Size = int | None
type NestedSize = Size | tuple[NestedSize, ...]
type Rate = int | float
type Pair[T] = tuple[T, T]
type Maybe[T] = T | None
type Second[T, U] = Maybe[U]
type Unresolved = Undefined
"""
STATIC_ANNOTATIONS = [
    *("int", "bool", "str", "tuple", "tuple[float, ...]", "typing.Tuple[int]", "Literal['a', 1]"),
    *("Callable", "typing.Callable[..., float]", "collections.abc.Callable[[float], float]"),
    *("int | None", "None | int", "int | str", "Literal['float'] | None"),
    *("Optional[int]", "typing.Optional['int']", "Union[str, int, None]", "'int | None'"),
    *("Annotated[int, float]", "Optional[Annotated[Size, 'a size']]"),
    *("Count", "Size", "Size | str", "NestedSize", "Pair[float]"),
    *("Maybe[int]", "Maybe[Maybe[Size]]", "Second[float, int]"),
]
LEAF_ANNOTATIONS = [
    *("float", "Any", "None", "np.ndarray", "np.integer", "list[int]", "dict[str, int]"),
    *("int | float", "float | int", "int | float | None", "tuple[int] | np.ndarray"),
    *("Optional[float]", "Union[int, float]", "Union[float, int]", "Annotated[float, int]"),
    *("Rate", "Size | float", "Maybe", "Maybe[float]", "Second[int, float]", "Unresolved"),
    *("'Undefined'", "'rows columns'", "''"),
]


@pytest.fixture
def import_source(monkeypatch):
    """Return a function that executes source code as a module."""

    def import_source(source, name="user_module"):
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        exec(source, vars(module))
        return module

    return import_source


def make_class_source(annotation):
    return f"@component\nclass Model:\n    value: {annotation}\n"


def list_leaf_names(cls):
    instance = cls(*[1] * len(dataclasses.fields(cls)))
    return [path[0].name for path, _ in jax.tree.leaves_with_path(instance)]


@pytest.mark.parametrize("header", ["", FUTURE_IMPORT], ids=["evaluated", "string"])
@pytest.mark.parametrize("annotation", STATIC_ANNOTATIONS + LEAF_ANNOTATIONS)
def test_annotation_determines_whether_a_field_is_static(annotation, header, import_source):
    module = import_source(header + PREAMBLE + make_class_source(annotation))
    assert list_leaf_names(module.Model) == ([] if annotation in STATIC_ANNOTATIONS else ["value"])


REQUIRES_DEFERRED_ANNOTATIONS = pytest.mark.skipif(
    sys.version_info < (3, 14), reason="an undefined name in an annotation raises NameError"
)


@pytest.mark.parametrize(
    "header",
    [pytest.param("", marks=REQUIRES_DEFERRED_ANNOTATIONS), FUTURE_IMPORT],
    ids=["deferred", "string"],
)
@pytest.mark.parametrize(
    ("annotation", "is_static"),
    [
        ("Undefined", False),
        ("Model | None", False),
        ("int | Undefined", False),
        ("undefined.Array[int]", False),
        ("sys.Undefined", False),
        ("tuple[Undefined, ...]", True),
        # These are typically imported under `if TYPE_CHECKING`.
        ("Callable[[Undefined], float] | None", True),
        ("Callable[[float], float] | str", True),
        ("Literal['a'] | int", True),
        ("Optional[int]", True),
        ("Union[int, str]", True),
        ("Union[int, float]", False),
        ("Annotated[int, Undefined]", True),
    ],
)
def test_annotation_may_contain_undefined_names(annotation, is_static, header, import_source):
    imports = "import sys\nfrom jaxgraph import component\n"
    module = import_source(header + imports + make_class_source(annotation))
    assert list_leaf_names(module.Model) == ([] if is_static else ["value"])


def test_metadata_overrides_the_annotation():
    @jg.component
    class Model:
        static_rate: float = dataclasses.field(metadata={"static": True})
        traced_count: int = dataclasses.field(metadata={"static": False})
        count: int = dataclasses.field(metadata={"unit": "steps"})
        class_constant: typing.ClassVar[float] = 1.0

    assert list_leaf_names(Model) == ["traced_count"]


@pytest.mark.parametrize("decorator", ["component", "dataclass(frozen=True)"])
def test_inherited_annotations_are_resolved_in_the_base_module(decorator, import_source):
    base_source = f"""
@{decorator}
class Base:
    size: Size
    rate: Rate
    overridden: Size
"""
    derived_source = """
from base_module import Base, component
Rate, Size = int, float
@component
class Derived(Base):
    overridden: Size
    added: Rate
"""
    import_source(FUTURE_IMPORT + PREAMBLE + base_source, "base_module")
    module = import_source(FUTURE_IMPORT + derived_source)
    assert list_leaf_names(module.Derived) == ["rate", "overridden"]


def test_string_in_an_alias_is_resolved_in_the_alias_module(import_source):
    import_source("Count = int\ntype Size = 'Count'", "alias_module")
    imports = "from alias_module import Size\nfrom jaxgraph import component\n"
    assert list_leaf_names(import_source(imports + make_class_source("Size")).Model) == []


@jg.component
class Gain:
    value: float
    tap_count: int = 2
    transform: collections.abc.Callable = abs

    def __post_init__(self):
        if self.value < 0:
            raise ValueError("value is negative")


def test_static_fields_are_concrete_under_jit():
    apply_gain = jax.jit(lambda gain: gain.transform(-gain.value) * np.ones(gain.tap_count))
    assert apply_gain(Gain(0.5, 3)).tolist() == [0.5] * 3


def test_validation_runs_on_replace_but_not_on_unflatten():
    assert jax.tree.map(lambda value: -value, Gain(1.0)).value == -1
    with pytest.raises(ValueError, match="value is negative"):
        dataclasses.replace(Gain(1.0), value=-1.0)


def test_fields_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Gain(1.0).value = 2.0


def test_keys_distinguish_structure_from_values():
    gains = [Gain(1.0), Gain(1.0, 3), Gain(2.0), Gain(np.ones(1))]
    assert group_by_structure(gains) == [[0, 2], [1], [3]]
    assert get_structure_key(gains[0]) == get_structure_key(gains[2])
    assert get_value_key(Gain(1.0)) == get_value_key(gains[0]) != get_value_key(gains[2])
