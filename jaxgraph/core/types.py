"""Array types for annotations."""

from collections.abc import Sequence
from typing import Any, Never, Protocol

import jax
import numpy as np

type NumericArray = np.ndarray | jax.Array
"""A NumPy or JAX array."""

type ResultArray = np.ndarray
"""What validators and formulas return: a NumPy array, or a tracer if an input is traced."""

type ArrayLike = NumericArray | float | np.generic | Sequence[ArrayLike]
"""What a public function accepts as an array."""


class _ConvertedField[Missing](Protocol):
    """The type of a component's field that is given as `ArrayLike` and stored as `ResultArray`.

    Type checkers treat it as a descriptor. At run time `__post_init__` does the conversion.
    """

    def __get__(self, instance: object, owner: object) -> ResultArray | Missing: ...

    def __set__(self, instance: object, value: ArrayLike | Missing) -> None: ...


ArrayField = _ConvertedField[Never]
OptionalArrayField = _ConvertedField[None]


def as_field_default(value: ArrayLike | None) -> Any:
    """Return `value`, with a type that lets it be the default of an `ArrayField`."""
    return value
