"""Counts each replica's squared errors on the device, in memory that is independent of `steps`."""

from typing import NamedTuple, override

import jax.numpy as jnp
from jax import Array

from jaxgraph.core.compensated import Summary
from jaxgraph.core.component import component
from jaxgraph.core.streams import UInt64Pair
from jaxgraph.core.validation import validate_condition
from jaxgraph.engine.experiment import Experiment, ReplicaState
from jaxgraph.engine.schedule import RunSchedule
from jaxgraph.estimation.histogram import count_bins, find_bins


def validate_histogram_capacity(schedule: RunSchedule) -> None:
    """Raise `ValueError` if a replica's measurements could overflow a uint32 count."""
    problem = (
        f"gives too many measurements for `quantiles`: pass {(schedule.steps >> 32) + 1} or more"
    )
    validate_condition(schedule.measurement_count < 2**32, "every", schedule.every, problem)


class HistogramRecord(NamedTuple):
    """The `summary` of all metrics, and the `counts` in each bin of the squared error."""

    summary: Summary
    counts: Array

    @classmethod
    def from_summary(cls, summary: Summary) -> "HistogramRecord":
        """Return empty counts, as [bin, tracker], beside a bank's initial `summary`."""
        zeros = summary.max_magnitude[0]
        return cls(summary, jnp.zeros((count_bins(zeros.dtype), *zeros.shape), "uint32"))

    def add(self, values: Array) -> "HistogramRecord":
        """Include one measurement, whose first entry is the squared error."""
        counts = self.counts.at[find_bins(values[0])].add(1, mode="clip")
        return HistogramRecord(self.summary.add(values), counts)


@component
class HistogramExperiment(Experiment):
    """An experiment that records a `HistogramRecord` in place of each bank's `Summary`."""

    @override
    def init(self, key: UInt64Pair) -> ReplicaState:
        state = super().init(key)
        return state._replace(records=tuple(map(HistogramRecord.from_summary, state.records)))
