"""Which type annotations make a component's field static."""

import ast
import sys
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import Field
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ForwardRef,
    Literal,
    Optional,
    TypeAliasType,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

type _Namespace = Mapping[str, Any]

_STATIC_TYPES = int, bool, str, tuple, Literal, Callable
# These names are recognised even if they are imported only under `if TYPE_CHECKING`.
_TYPING_NAMES = {
    name: getattr(typing, name)
    for name in ("Annotated", "Callable", "Literal", "Optional", "Union")
}


def is_static_field(cls: type, field: Field[Any]) -> bool:
    """Return whether `field` of the dataclass `cls` is static, by its metadata or else its type."""
    if "static" in field.metadata:
        return bool(field.metadata["static"])
    # A subclass shares the `Field` objects that it inherits, so the first base defined this one.
    bases = reversed(cls.__mro__)
    owner = next(x for x in bases if field in vars(x).get("__dataclass_fields__", {}).values())
    return is_static_type(field.type, _get_module_namespace(owner))


def is_static_type(annotation: Any, namespace: _Namespace) -> bool:
    """Return whether each member of `annotation`, apart from None, is one of `_STATIC_TYPES`.

    The names in a string annotation are looked up in `namespace`. A member that cannot be resolved
    is not static.

    >>> [is_static_type(x, {}) for x in (int | None, int | float, "Callable[[Undefined], int]")]
    [True, False, True]
    """
    members = [x for x in _list_members(annotation, namespace) if x not in (None, NoneType)]
    return bool(members) and all(member in _STATIC_TYPES for member in members)


def _list_members(annotation: Any, namespace: _Namespace) -> Iterator[Any]:
    """Yield the members of a union, or else the type itself, without their type arguments."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if isinstance(annotation, str):
        try:
            node = ast.parse(annotation, mode="eval").body
        except SyntaxError:
            yield object
        else:
            yield from _parse_members(node, namespace)
    elif isinstance(annotation, ForwardRef):
        # From Python 3.14, placeholder names stand for the parts that could be evaluated.
        placeholders = getattr(annotation, "__extra_names__", None) or {}
        yield from _list_members(annotation.__forward_arg__, {**namespace, **placeholders})
    elif isinstance(origin, TypeAliasType):
        yield from _expand_alias(origin, (_list_members(x, namespace) for x in arguments))
    elif origin in (Union, UnionType, Annotated) and arguments:
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _list_members(argument, namespace)
    else:
        yield origin


def _parse_members(node: ast.expr, namespace: _Namespace) -> Iterator[Any]:
    """Like `_list_members`, for an expression whose names may be undefined at run time."""
    if isinstance(node, ast.BinOp):
        yield from _parse_members(node.left, namespace)
        yield from _parse_members(node.right, namespace)
        return
    arguments: list[ast.expr] = []
    if isinstance(node, ast.Subscript):
        arguments = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        node = node.value
    try:
        origin = eval(ast.unparse(node), {**_TYPING_NAMES, **namespace})
    except (NameError, AttributeError):  # a local class, or an import for type checkers
        origin = object
    if isinstance(origin, TypeAliasType):
        yield from _expand_alias(origin, (_parse_members(x, namespace) for x in arguments))
    elif origin in (Union, Optional, Annotated):
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _parse_members(argument, namespace)
    else:
        yield from _list_members(origin, namespace)


def _expand_alias(alias: TypeAliasType, arguments: Iterable[Iterable[Any]]) -> Iterator[Any]:
    """Yield the members of a `type` alias, given the members of each of its type arguments."""
    try:
        value = alias.__value__
    except (NameError, AttributeError):  # it is evaluated lazily, and has an undefined name
        value = object
    bindings = dict(zip(alias.__type_params__, arguments, strict=False))
    for member in _list_members(value, _get_module_namespace(alias)):
        yield from bindings.get(member, [member]) if isinstance(member, TypeVar) else [member]


def _get_module_namespace(definition: type | TypeAliasType) -> _Namespace:
    return getattr(sys.modules.get(definition.__module__ or ""), "__dict__", {})
