"""Blocks of steps and their random draws. Sources advance by blocks, and trackers by segments."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, Ref

from jaxgraph.compiler import for_range, vectorize
from jaxgraph.core.bits import extract_bits
from jaxgraph.core.categorical import Categorical
from jaxgraph.core.streams import UInt64Pair

MAX_BLOCK_STEPS = 4096


class BlockShape(NamedTuple):
    """The static size of a block. Errors can be measured at the end of any segment."""

    segment_count: int
    segment_length: int

    @property
    def step_count(self) -> int:
        """The maximum number of steps in a block."""
        return self.segment_count * self.segment_length

    @property
    def lookahead(self) -> int:
        """The number of steps that a kernel may read at once. A short block has little padding."""
        return 32 if self.step_count >= 32 else 1

    @property
    def padded_length(self) -> int:
        """The length of a block's arrays: a multiple of `lookahead`, with that much padding."""
        return (-(-self.step_count // self.lookahead) + 1) * self.lookahead


class Block(NamedTuple):
    """The `length` steps from step number `first_step`, in arrays padded to `shape`."""

    first_step: UInt64Pair
    length: Array
    shape: BlockShape

    def generate_draws(self, stream: UInt64Pair) -> UInt64Pair:
        """Return one draw for each step, which depends only on `stream` and the step number."""
        return stream.fold_in(
            self.first_step.add(jnp.arange(self.shape.padded_length, dtype="uint32"))
        )

    def map_draws(self, function: Callable[..., Any], stream: UInt64Pair, *arrays: Any) -> Any:
        """Return `function(draw, *elements)` for each step's draw and elements of `arrays`.

        It is one kernel, where XLA would repeat each draw for every use of it.
        """

        def compute_step(step: Array, *elements: Any) -> Any:
            return function(stream.fold_in(self.first_step.add(step)), *elements)

        return vectorize(compute_step, np.arange(self.shape.padded_length, dtype="uint32"), *arrays)

    def allocate_output(self, sample_count: int = 1) -> Ref:
        """In a kernel, return an int32 Ref whose padding is 0. The caller must write every step.

        XLA would fill the whole array first, which on a GPU takes as long as computing it.
        """
        length = self.shape.padded_length * sample_count
        output = jax.empty_ref(jax.ShapeDtypeStruct([length], "int32"))

        def write_zero(index: Array) -> None:
            output[index] = 0

        for_range(self.length * sample_count, length, write_zero)
        return output

    def sample_categorical(self, table: Categorical, rows: Array, stream: UInt64Pair) -> Array:
        """Return one outcome for each step, from the distribution in its row of `table`."""
        return self.map_draws(lambda draw, row: table.sample(row, draw.to_uniform()), stream, rows)

    def sample_candidate_mask(self, stream: UInt64Pair, min_rate: Array) -> tuple[Array, Array]:
        """Select steps independently, as the candidates for events that are sampled by thinning.

        Each bit is an AND of random bits, which costs one 64-bit draw for every 8 steps.

        Args:
            stream: The key. A step's bit does not depend on the block that contains the step.
            min_rate: A lower bound on the probability of selecting a step.

        Returns:
            One bit for each step, packed in int32 words, and the probability that a bit is set:
            the smallest of 1, 1/2, ..., 1/256 that is at least `min_rate`.
        """
        high, low = self.first_step
        first_counter = UInt64Pair(high >> 3, high << 29 | low >> 5 << 2)  # 4 * (first // 32)
        word_count = (self.shape.step_count + 62) // 32  # at any offset in the first word
        rates = 0.5 ** np.arange(1, 9, dtype="float32")
        # Each random word halves the rate, unless it is overwritten with ones.
        disable_masks = jnp.where(min_rate <= rates, 0, ~np.uint32(0))

        def draw_word(index: Array) -> Array:
            draws = (stream.fold_in(first_counter.add(4 * index + i)) for i in range(4))
            random_words = (word for draw in draws for word in draw)
            return reduce(jnp.bitwise_and, map(jnp.bitwise_or, random_words, disable_masks))

        bits = vectorize(draw_word, np.arange(word_count, dtype="uint32"))
        rate = jnp.where(min_rate <= rates, rates, 1).min()
        return extract_bits(bits, jnp.roll(bits, -1), low & 31).astype("int32"), rate

    @property
    def segment_ends(self) -> Array:
        """For each segment, the number of the block's steps up to its end."""
        ends = self.shape.segment_length * np.arange(1, self.shape.segment_count + 1, dtype="int32")
        return jnp.minimum(ends, self.length)

    @property
    def valid_step_mask(self) -> Array:
        """For each element of the block's arrays, whether it is a step rather than padding."""
        return jnp.arange(self.shape.padded_length) < self.length
