"""`simulate` under the user's own transformations."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import PMFS, THREE_STATE_GENERATOR, TWO_STATE_GENERATOR, make_replica_keys
from hlo_text import find_copy_depths, find_kernel_depths

import jaxgraph as jg
from jaxgraph.compiler import is_cpu

KEY, EWMA = jax.random.key(0), jg.EWMA(0.05)
LENGTHS = {"steps": 400, "every": 100}


def build_model(p, rho=0.01, **capacities):
    chain = jg.MarkovChain(TWO_STATE_GENERATOR, rho)
    return jg.DuplicationDeletion(p, 0.5, nodes=20, chain=chain, **capacities)


@pytest.mark.core
def test_vmap_over_keys_and_parameters():
    @jax.jit
    @partial(jax.vmap, in_axes=(None, 0, 0, 0))
    @partial(jax.vmap, in_axes=(0, None, None, None))
    def run_simulation(key, p, rho, step_size):
        return jg.simulate(key, build_model(p, rho, max_degree=19), jg.EWMA(step_size), **LENGTHS)

    p = jnp.array([[0.125, 0.5], [0.25, 0.75], [0.25, 1.5], [0.25, 0.5], [0.25, 0.5]])
    rho, step_size = jnp.array([0.25, 0.125, 0.125, jnp.nan, 0.125]), jnp.array([0.5] * 4 + [2])
    keys = make_replica_keys(3)
    runs = run_simulation(keys, p, rho, step_size)
    unbatched = jg.simulate(keys[2], build_model([0.25, 0.75], 0.125), jg.EWMA(0.5), **LENGTHS)
    assert (runs.observation[1, 2] == unbatched.observation).all()
    np.testing.assert_allclose(runs.squared_error[1, 2], unbatched.squared_error, rtol=1e-4)
    assert runs.void.all(1).tolist() == [False, False, True, True, True]
    assert np.isnan(runs.squared_error[2:]).all()


def test_new_parameter_values_do_not_retrace():
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(1)
    def run_simulation(source, tracker):
        return jg.simulate(KEY, source, tracker, **LENGTHS).observation

    first = run_simulation(build_model([0.1, 0.2]), EWMA)
    second = run_simulation(build_model([0.3, 0.4], 0.1), jg.EWMA(0.1))
    assert (first != second).any()


def test_overflow_is_void_under_jit_and_retried_in_eager_mode():
    undersized = build_model(0.9, max_degree=15)
    options = {"steps": 4000, "every": 100}
    traced = jax.jit(lambda key: jg.simulate(key, undersized, EWMA, **options))(KEY)
    assert traced.void and np.isnan(traced.estimate).all() and (traced.observation == -1).all()
    eager = jg.simulate(KEY, undersized, EWMA, **options)
    assert not eager.void and eager.observation.max() <= 19
    np.testing.assert_allclose(eager.estimate.sum(1), 1, rtol=1e-5)


def test_traced_probability_requires_max_degree():
    with pytest.raises(ValueError, match="max_degree=None is not allowed when p is a"):
        jax.jit(build_model)(0.3)


def test_mse_is_differentiable_in_the_step_size():
    source = jg.SwitchingPmf(PMFS, jg.MarkovChain(THREE_STATE_GENERATOR, 0.01))

    def compute_mse(step_size):
        return jg.simulate(KEY, source, jg.EWMA(step_size), **LENGTHS).squared_error.mean()

    derivative = jax.vmap(jax.jacfwd(compute_mse))(np.full(8, 0.1))
    finite_difference = (compute_mse(0.101) - compute_mse(0.099)) / 0.002
    np.testing.assert_allclose(derivative, finite_difference, rtol=5e-3)


@pytest.mark.core
@pytest.mark.skipif(not is_cpu(), reason="inspects XLA's CPU output")
@pytest.mark.parametrize("r", [0, 0.5])
def test_table_is_copied_at_most_once_per_replica(r):
    """Loop depth 1 is the loop over replicas. The loops over blocks and steps are inside it."""
    graph = jg.DuplicationDeletion(0.4, 0.1, r, nodes=100_000)
    simulate = partial(jg.simulate, source=graph, tracker=EWMA, target="graph", **LENGTHS)
    run_simulation = jax.vmap(lambda key: simulate(key).estimate)
    hlo_text = jax.jit(run_simulation).lower(make_replica_keys(3)).compile().as_text()
    assert min(find_kernel_depths(hlo_text, "jaxgraph_advance_graph")) >= 2
    assert find_copy_depths(hlo_text, min_size=1), "the pattern must match the small copies"
    assert find_copy_depths(hlo_text, min_size=10**6) in ([], [0], [1])


@pytest.mark.skipif(not is_cpu(), reason="a GPU runs its replicas at once")
def test_vmap_allocates_one_table_at_a_time():
    graph, table_bytes = jg.DuplicationDeletion(0.1, 0.1, nodes=10_000), 4 * 32 * 10_000
    run_simulation = jax.vmap(lambda key: jg.simulate(key, graph, EWMA, **LENGTHS).estimate)
    memory = jax.jit(run_simulation).lower(make_replica_keys(100)).compile().memory_analysis()
    assert table_bytes < memory.temp_size_in_bytes < 10 * table_bytes
