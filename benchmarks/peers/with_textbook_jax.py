"""A baseline for the headline workload: a dense adjacency matrix under `vmap` and `scan`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers.workload import (
    BIN_COUNT,
    MEASUREMENT_INTERVAL,
    NODE_COUNT,
    REGIME_COUNT,
    RHOS,
    STATIONARY_PMFS,
    STEP_SIZES,
    P,
    Q,
)


def run_replica(key: jax.Array, rho: jax.Array, steps: int) -> jax.Array:
    """Return the MSE of one replica for each step size."""
    p, q, pmfs, step_sizes = (
        jnp.asarray(x, jnp.float32) for x in (P, Q, STATIONARY_PMFS, STEP_SIZES)
    )

    def step(state, key):
        adjacency, regime, estimate = state
        uniforms = jax.random.uniform(key, (NODE_COUNT + 6,))
        u_copy = uniforms[:NODE_COUNT]
        u_observe, u_replace, u_delete, u_parent, u_switch, u_regime = uniforms[NODE_COUNT:]
        observation = adjacency[(u_observe * NODE_COUNT).astype(int)].sum()
        estimate += step_sizes[:, None] * (jax.nn.one_hot(observation, BIN_COUNT) - estimate)
        deleted_node = (u_delete * NODE_COUNT).astype(int)
        parent = (deleted_node + 1 + (u_parent * (NODE_COUNT - 1)).astype(int)) % NODE_COUNT
        row = adjacency[parent] & (u_copy < p[regime])
        row = row.at[parent].set(True).at[deleted_node].set(False)
        row = jnp.where(u_replace < q[regime], row, adjacency[deleted_node])
        adjacency = adjacency.at[deleted_node].set(row).at[:, deleted_node].set(row)
        regime += (u_switch < rho) * (1 + (u_regime * (REGIME_COUNT - 1)).astype(int))
        return (adjacency, regime % REGIME_COUNT, estimate), None

    def run_block(state, key):
        state, _ = jax.lax.scan(step, state, jax.random.split(key, MEASUREMENT_INTERVAL))
        return state, ((state[2] - pmfs[state[1]]) ** 2).sum(axis=1)

    regime_key, step_key = jax.random.split(key)
    ring = jnp.roll(jnp.eye(NODE_COUNT, dtype=bool), 1, axis=0)
    estimate = jnp.zeros((len(step_sizes), BIN_COUNT)).at[:, 1].set(1)
    state = ring | ring.T, jax.random.randint(regime_key, (), 0, REGIME_COUNT), estimate
    _, errors = jax.lax.scan(
        run_block, state, jax.random.split(step_key, steps // MEASUREMENT_INTERVAL)
    )
    return errors[len(errors) // 2 :].mean(axis=0)


@partial(jax.jit, static_argnums=(0, 1))
def _run_grid(replicas: int, steps: int) -> jax.Array:
    keys = jax.random.split(jax.random.key(0), (len(RHOS), replicas))
    run_replicas = jax.vmap(partial(run_replica, steps=steps), (0, None))
    return jax.vmap(run_replicas)(keys, jnp.asarray(RHOS, jnp.float32)).mean(axis=1)


def run_sweep(replicas: int, steps: int) -> np.ndarray:
    """Return the MSE as [rho, step size], with `replicas` per rho."""
    return np.asarray(_run_grid(replicas, steps))
