"""The simulation of a `Regression`."""

from functools import partial
from typing import Any, NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgraph.analytic.markov import dot
from jaxgraph.blocks.block import Block, BlockShape
from jaxgraph.compiler import call_kernel, vectorize
from jaxgraph.core.complex_numbers import compute_squared_magnitude, count_parts, get_scalar_type
from jaxgraph.core.component import component
from jaxgraph.core.streams import StreamId, UInt64Pair
from jaxgraph.core.types import NumericArray
from jaxgraph.sources.process import BlockOutput, Process
from jaxgraph.sources.source import Metric


class Example(NamedTuple):
    """One observation of a `Regression`."""

    inputs: Array
    output: Array


class AutoregressiveSignal(NamedTuple):
    """The AR(1) signal `u[n] = correlation * u[n - 1] + innovation_std * normal[n]`."""

    correlation: NumericArray
    innovation_std: NumericArray


@component
class RegressionProcess(Process):
    """Generates Gaussian inputs and noisy outputs. Its state is the delay line, if any."""

    weights: NumericArray
    input_factor: NumericArray  # the Cholesky factor of the covariance; a scalar for white inputs
    noise_std: NumericArray
    signal: AutoregressiveSignal | None  # None if the inputs are independent over time
    bins: int

    @override
    def get_observation_type(self) -> Example:
        dtype = jnp.result_type(get_scalar_type(self.weights))
        make_type: Any = partial(jax.ShapeDtypeStruct, dtype=dtype)
        return Example(make_type((self.bins,)), make_type(()))

    @override
    def make_zero_target(self) -> Array:
        return jnp.zeros(self.bins, get_scalar_type(self.weights))

    @override
    def init(self, key: UInt64Pair, regime: Array, shape: BlockShape) -> Any:
        """Return a delay line from the stationary distribution, oldest value first."""
        if self.signal is None:
            return ()
        stream = key.fold_in(StreamId.START).fold_in(StreamId.SAMPLE)
        normals = stream.fold_in(self._list_streams(self.bins)).to_normal()
        return dot(self.input_factor, self._combine_normals(normals))

    @override
    def advance(
        self, state: Any, key: UInt64Pair, block: Block, regimes: Array
    ) -> tuple[Any, BlockOutput]:
        variable_count = self.observation_size if self.signal is None else 2
        streams = key.fold_in(StreamId.SAMPLE).fold_in(self._list_streams(variable_count))

        def hash_step(_: None, step: Array) -> tuple[None, Array]:
            return None, streams.fold_in(block.first_step.add(step)).to_normal()

        def draw_normals(step: Array) -> Array:
            # The inner kernel is inlined. In a derivative it still runs, with the same rounding.
            return self._combine_normals(call_kernel(hash_step, None, step)[1].astype(float))

        def draw_example(step: Array, regime: Array) -> Example:
            normals, factor = draw_normals(step), self.input_factor
            inputs = dot(factor, normals[1:]) if factor.ndim else factor * normals[1:]
            return self._build_example(inputs, regime, normals[0])

        def get_example(step: Array, regime: Array, noise: Array) -> Example:
            inputs = lax.dynamic_slice_in_dim(values, step + 1, self.bins)[::-1]
            return self._build_example(inputs, regime, noise)

        steps = np.arange(block.shape.padded_length, dtype="uint32")
        if self.signal is None:
            return state, BlockOutput(vectorize(draw_example, steps, regimes), self.weights)
        noise, innovations = vectorize(lambda step: tuple(draw_normals(step)), steps)
        values = jnp.concatenate([state, _filter_signal(self.signal, state[-1], innovations)])
        state = lax.dynamic_slice_in_dim(values, block.length, self.bins)
        return state, BlockOutput(vectorize(get_example, steps, regimes, noise), self.weights)

    @override
    def get_metrics(self) -> list[Metric]:
        def compute_excess_error(x: Array, weights: Array) -> Array:
            deviation, factor = x - weights, self.input_factor
            scaled = (deviation[:, None] * factor).sum(0) if factor.ndim else deviation * factor
            return compute_squared_magnitude(scaled).sum()

        return [compute_excess_error]

    def _build_example(self, inputs: Any, regime: Array, noise: Array) -> Example:
        return Example(inputs, (inputs * self.weights[regime]).sum() + self.noise_std * noise)

    def _list_streams(self, variable_count: int) -> Array:
        """Return a stream index for each real part of that many random variables."""
        return jnp.arange(variable_count * count_parts(self.weights))

    def _combine_normals(self, normals: Array) -> Array:
        """Return standard normals of the weights' dtype, from a row for each of `_list_streams`."""
        if not np.iscomplexobj(self.weights):
            return normals
        return lax.complex(*jnp.split(0.5**0.5 * normals, 2))


def _filter_signal(signal: AutoregressiveSignal, previous: Array, normals: Array) -> Array:
    """Return the values of `signal` after `previous`, one for each of `normals`."""

    def advance_signal(previous: Array, normal: Array) -> tuple[Array, Array]:
        value = signal.correlation * previous + signal.innovation_std * normal
        return value, value

    def filter_normals(previous: Array) -> tuple[Array, Array]:
        return lax.scan(advance_signal, previous, normals)

    return call_kernel(filter_normals, previous)[1]
