"""When a replica runs, and when it is measured."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxgraph.blocks.block import BlockShape
from jaxgraph.core.streams import UInt64Pair

MAX_STEPS_PER_CALL = 2**30
"""The limit on the steps of one chunk, which are counted in int32."""


class ChunkSchedule(NamedTuple):
    """A chunk: the steps of one call of `Experiment.run`. It is the same for all replicas."""

    first_step: UInt64Pair
    steps: Array | int
    steps_to_measurement: Array | int
    every: Array | int
    row: Array | int  # of the records, for the next measurement


@dataclass(frozen=True)
class RunSchedule:
    """A whole run: `burn_in` steps, then `steps` more with a measurement after each `every`."""

    burn_in: int
    steps: int
    every: int

    @property
    def measurement_count(self) -> int:
        return self.steps // self.every

    @property
    def total_steps(self) -> int:
        """The number of steps up to the last measurement."""
        return self.burn_in + self.measurement_count * self.every

    @property
    def measurement_steps(self) -> range:
        """The number of steps that precede each measurement."""
        return range(self.burn_in + self.every, self.total_steps + 1, self.every)

    def get_chunk(self, first_step: int, block_count: int, shape: BlockShape) -> ChunkSchedule:
        """Return up to `block_count` blocks from `first_step`.

        A chunk ends where a block does, so the division into chunks changes no rounding.
        """
        row, segment_length = max(first_step - self.burn_in, 0) // self.every, shape.segment_length
        distance = self.burn_in + (row + 1) * self.every - first_step
        steps = distance % segment_length + block_count * shape.step_count
        steps = min(steps, self.total_steps - first_step)
        if self.every % segment_length:
            steps = min(steps, distance)
        # An interval that overflows int32 ends after this chunk, so only its remainder matters.
        limit = MAX_STEPS_PER_CALL // segment_length * segment_length
        distance, every = (min(n, limit + n % segment_length) for n in (distance, self.every))
        counts = np.array([steps, distance, every, row % 2**31], np.int32)
        return ChunkSchedule(UInt64Pair.from_int(first_step), *counts)
