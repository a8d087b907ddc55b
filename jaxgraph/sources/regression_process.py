"""The simulation of a `Regression`."""

from functools import partial
from typing import Any, NamedTuple, override

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgraph.analytic.markov import dot
from jaxgraph.blocks.block import Block, BlockShape
from jaxgraph.compiler import prevent_fusion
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
        stream_indices = self._list_streams(self.observation_size if self.signal is None else 2)
        draws = block.generate_draws(key.fold_in(StreamId.SAMPLE).fold_in(stream_indices[:, None]))
        # Fusion with the transposes below would prevent vectorisation.
        normals = self._combine_normals(prevent_fusion(draws.to_normal().astype(float)))
        if self.signal is not None:
            state, inputs = _advance_delay_line(self.signal, state, normals[1], block)
        elif self.input_factor.ndim:
            inputs = dot(normals[1:].T, self.input_factor.T)
        else:
            inputs = normals[1:].T * self.input_factor
        outputs = (inputs * self.weights[regimes]).sum(1) + self.noise_std * normals[0]
        return state, BlockOutput(Example(inputs, outputs), self.weights)

    @override
    def get_metrics(self) -> list[Metric]:
        def compute_excess_error(x: Array, weights: Array) -> Array:
            deviation, factor = x - weights, self.input_factor
            scaled = (deviation[:, None] * factor).sum(0) if factor.ndim else deviation * factor
            return compute_squared_magnitude(scaled).sum()

        return [compute_excess_error]

    def _list_streams(self, variable_count: int) -> Array:
        """Return a stream index for each real part of that many random variables."""
        return jnp.arange(variable_count * count_parts(self.weights))

    def _combine_normals(self, normals: Array) -> Array:
        """Return standard normals of the weights' dtype, from a row for each of `_list_streams`."""
        if not np.iscomplexobj(self.weights):
            return normals
        return lax.complex(*jnp.split(0.5**0.5 * normals, 2))


def _advance_delay_line(
    signal: AutoregressiveSignal, delay_line: Array, normals: Array, block: Block
) -> tuple[Array, Array]:
    """Return the delay line after `block`, and the inputs at each step, newest value first."""

    def advance_signal(previous: Array, normal: Array) -> tuple[Array, Array]:
        value = signal.correlation * previous + signal.innovation_std * normal
        return value, value

    # This runs in XLA. A kernel would round the products differently, and change a seed's results.
    _, new_values = lax.scan(advance_signal, delay_line[-1], normals, unroll=8)
    values, tap_count = jnp.concatenate([delay_line, new_values]), len(delay_line)
    steps = np.arange(block.shape.padded_length)[:, None]
    inputs = values[tap_count + steps - np.arange(tap_count)]
    return lax.dynamic_slice_in_dim(values, block.length, tap_count), inputs
