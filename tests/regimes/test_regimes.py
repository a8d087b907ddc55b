"""The regime paths of Markov chains and schedules."""

import jax
import numpy as np
import oracle
import pytest
from helpers import PMFS, THREE_STATE_GENERATOR, assert_mean, simulate_replicas

import jaxgraph as jg
from jaxgraph.blocks.block import Block, BlockShape
from jaxgraph.core.streams import UInt64Pair

BASE = np.array([[0.2, 0.5, 0.3], [0.6, 0.4, 0], [0.1, 0.1, 0.8]])


def sample_paths(chain, replica_count, steps):
    source = jg.SwitchingPmf(PMFS, chain)
    return simulate_replicas(replica_count, source, jg.EWMA(0.1), steps=steps).regime


@pytest.mark.parametrize(
    ("chain", "kernel"),
    [
        (jg.MarkovChain(THREE_STATE_GENERATOR, 0.02), np.eye(3) + 0.02 * THREE_STATE_GENERATOR),
        (jg.MarkovChain(THREE_STATE_GENERATOR, 1 / 1.2), np.eye(3) + THREE_STATE_GENERATOR / 1.2),
        (jg.MarkovChain(THREE_STATE_GENERATOR, 0.1, base=BASE), BASE + 0.1 * THREE_STATE_GENERATOR),
        (jg.MarkovChain.from_transition(BASE), BASE),
    ],
)
def test_switch_frequencies_match_the_kernel(chain, kernel):
    path = sample_paths(chain, 600, 20_000)
    transitions = 3 * path[:, :-1] + path[:, 1:]
    switches = np.flatnonzero(1 - np.eye(3))
    expected = (oracle.compute_stationary_pmf(kernel)[:, None] * kernel).ravel()
    frequencies = np.stack([(transitions == switch).mean(1) for switch in switches], 1)
    assert_mean(frequencies, expected[switches], 0.025)


def test_chain_with_zero_rho_starts_in_the_stationary_distribution_of_its_generator():
    path = sample_paths(jg.MarkovChain(THREE_STATE_GENERATOR, 0), 100_000, 2)
    assert (path[:, 0] == path[:, 1]).all()
    assert_mean(np.eye(3)[path[:, 0]], oracle.compute_stationary_pmf(THREE_STATE_GENERATOR))


def test_rare_switches_have_the_expected_rate():
    sampler = jg.MarkovChain([[-1, 1], [1, -1]], 1e-5, initial=0).build_sampler()
    block = Block(UInt64Pair.from_int(0), np.int32(2**16), BlockShape(1, 2**16))

    def count_switches(replica):
        path = sampler.sample_block(block, np.int32(0), UInt64Pair.from_int(1).fold_in(replica))
        return (path[1 : 2**16 + 1] != path[: 2**16]).sum()

    assert_mean(jax.lax.map(count_switches, np.arange(50_000), batch_size=10), 2**16 * 1e-5, 0.02)


def test_sampler_preserves_a_small_rho():
    kernel = jg.MarkovChain([[-1, 1], [3, -3]], 1e-12).build_sampler().kernel
    np.testing.assert_allclose(kernel.cdf[::2], [1e-12, 3e-12], rtol=1e-6)


def test_schedule_switches_at_the_given_steps():
    path = sample_paths(jg.Schedule([2, 0, 1], jumps=[1, 4097]), 1, 5000)[0]
    assert path.tolist() == [0] * 4096 + [1] * 904


def test_schedule_supports_step_numbers_beyond_32_bits():
    schedule = jg.Schedule([0, 1, 2], jumps=[2, 2**32 + 1]).build_sampler()
    block = Block(UInt64Pair.from_int(2**32 - 2), 5, BlockShape(1, 5))
    assert schedule.sample_block(block, 1, None)[:6].tolist() == [1, 1, 1, 2, 2, 2]
