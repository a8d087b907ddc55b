"""Bit masks stored as 32-bit words, least significant bit first."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax


def pack_bits(flags: Array) -> Array:
    """Pack boolean `flags` into int32 words. Their count is at most 32, or a multiple of 32."""
    words = flags.reshape(-1, min(len(flags), 32)).astype("int32")
    return (words << jnp.arange(words.shape[1], dtype="int32")).sum(1, dtype="int32")


def count_preceding_bits(words: Array) -> Array:
    """Return, for each bit position in `words`, the number of set bits at lower positions.

    It is much faster than a `cumsum` of the unpacked flags.
    """
    counts, lower_masks = lax.population_count(words), ~(-1 << jnp.arange(32, dtype="int32"))
    word_offsets = jnp.cumsum(counts, dtype="int32") - counts
    return (word_offsets[:, None] + lax.population_count(words[:, None] & lower_masks)).ravel()


def extract_bits(word: Array, next_word: Array, position: Array) -> Array:
    """Return the 32 bits from bit `position` (0 to 31) of `word`, continuing into `next_word`."""
    return lax.shift_right_logical(word, position) | next_word << 1 << 31 - position


def is_bit_set(words: Any, position: Array) -> Array:
    """Return whether the bit at `position` of `words`, an array or a Ref, is set."""
    return words[position >> 5] >> (position & 31) & 1 != 0


def find_lowest_bit(bits: Array) -> Array:
    """Return the position of the lowest set bit of `bits`, or 32 if there is none."""
    return lax.population_count(~bits & bits - 1)


def for_each_set_bit(bits: Array, visit: Callable[[Array], None]) -> None:
    """Call `visit(position)` for each set bit of the word `bits`, in ascending order."""

    def advance(bits: Array) -> Array:
        visit(find_lowest_bit(bits))
        return bits & bits - 1

    lax.while_loop(lambda bits: bits != 0, advance, bits)


def filter_bits(bits: Array, predicate: Callable[[Array], Array]) -> Array:
    """Return the word `bits` with each bit cleared unless `predicate(position)` is true."""

    def advance(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        remaining, selected = carry
        position = find_lowest_bit(remaining)
        return remaining & remaining - 1, selected | jnp.int32(predicate(position)) << position

    return lax.while_loop(lambda carry: carry[0] != 0, advance, (bits, jnp.int32(0)))[1]
