"""The inputs of code generation: a traced function, and the grid of `vmap` axes around it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax

from jaxgraph.compiler.keys import is_key_dtype


class GridAxis(NamedTuple):
    """One `vmap`: its size, and its position in each input (None if unmapped) and output."""

    size: int
    input_axes: tuple[int | None, ...]
    output_axes: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Signature:
    """The first `state_count` outputs of `jaxpr` overwrite its first inputs."""

    name: str
    jaxpr: Any
    state_count: int
    grid: tuple[GridAxis, ...] = ()  # from the innermost axis outwards

    def __repr__(self) -> str:
        return f"{self.name}{list(self.grid_shape)}"

    @property
    def grid_shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.grid)

    def add_axis(self, size: int, input_axes: Sequence[Any]) -> "Signature":
        """Return the signature under one more `vmap`, of `size` elements along `input_axes`."""
        other_count = len(self.jaxpr.outvars) - self.state_count
        output_axes = (*input_axes[: self.state_count], *[0] * other_count)
        return replace(self, grid=(*self.grid, GridAxis(size, tuple(input_axes), output_axes)))

    def get_output_shapes(self) -> list[tuple[int, ...]]:
        outputs = zip(self.jaxpr.out_avals, self.list_parameter_axes(), strict=False)
        return [self.add_grid(x.shape, axes) for x, axes in outputs]

    def get_output_types(self) -> list[jax.ShapeDtypeStruct]:
        return [*map(_get_buffer_type, self.get_output_shapes(), self.jaxpr.out_avals)]

    def list_parameter_axes(self) -> list[list[int | None]]:
        """Return the position of each grid axis in each output, then in each read-only input."""
        rows = [axis.output_axes + axis.input_axes[self.state_count :] for axis in self.grid]
        count = len(self.jaxpr.outvars) + len(self.jaxpr.invars) - self.state_count
        return [[row[index] for row in rows] for index in range(count)]

    def add_grid(self, shape: Sequence[int], axes: Sequence[int | None]) -> tuple[int, ...]:
        """Return `shape` with the grid's sizes inserted at `axes`."""
        sizes = list(shape)
        for size, axis in zip(self.grid_shape, axes, strict=True):
            if axis is not None:
                sizes.insert(axis, size)
        return tuple(sizes)


def _get_buffer_type(shape: tuple[int, ...], aval: Any) -> jax.ShapeDtypeStruct:
    """Return the type in memory, where a key is two uint32 words."""
    if is_key_dtype(aval.dtype):
        return jax.ShapeDtypeStruct((*shape, 2), "uint32")
    return jax.ShapeDtypeStruct(shape, aval.dtype)
