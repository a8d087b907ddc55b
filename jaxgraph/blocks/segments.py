"""Segments: the consecutive steps of a block that a tracker processes between measurements."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

MAX_SEGMENT_LENGTH = 1024
"""The limit on a segment's steps, which keeps its float32 rounding error near 1e-6."""

type SegmentUpdate = Callable[[Any, Array], Any]
"""(state, index of the segment) -> the state after that segment's observations."""


class Segments(NamedTuple):
    """A block, divided into `segment_count` segments of `length` steps."""

    max_length: int  # which `length` equals, unless `segment_count` is 1
    segment_count: Array
    length: Array
