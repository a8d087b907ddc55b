"""What an `Experiment` records."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import PMFS, assert_mean, make_replica_keys

import jaxgraph as jg
from jaxgraph.core.streams import UInt64Pair
from jaxgraph.engine.bank import Bank
from jaxgraph.engine.builder import choose_block_shape
from jaxgraph.engine.experiment import Experiment
from jaxgraph.engine.schedule import ChunkSchedule
from jaxgraph.regimes.control_variates import ControlVariates
from jaxgraph.sources.process import ProcessSpec

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")


def test_recorded_control_variates_have_their_analytic_means():
    chain = jg.MarkovChain(np.array([[-1, 1, 0], [0, -2, 2], [3, 0, -3]]), 0.004)  # irreversible
    squared_distances = np.array([[0, 1, 3], [1, 0, 2], [3, 2, 0.0]])
    variates = ControlVariates.from_chain(chain, squared_distances, 10, np.array([30, 200]))
    process = jg.SwitchingPmf(PMFS, chain).build_process(ProcessSpec(253, "regime"))
    experiment = Experiment(
        regime_sampler=chain.build_sampler(),
        process=process,
        banks=[Bank.from_trackers([jg.EWMA(0.02)], [None], [0])],
        measure=lambda context: context.tail_squared_norm,
        row_count=None,
        shape=choose_block_shape(10, 253, process),
        control_variates=variates,
    )
    experiment = jax.tree.map(jnp.asarray, experiment)
    chunk, measurement_count = ChunkSchedule(UInt64Pair.from_int(0), 253, 63, 10, 0), 20

    def average_controls(key):
        state = experiment.init(UInt64Pair(*jax.random.key_data(key)))
        return experiment.run(state, chunk).control_records.value / measurement_count

    controls = jax.jit(jax.vmap(average_controls))(make_replica_keys(30_000))
    assert_mean(controls / variates.means, 1.0, max_relative_margin=0.05)
