"""User-defined recursions and sources, against their small-step theory."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracle
import oracle_approximation
import pytest
from helpers import (
    INPUT_COVARIANCE,
    PMFS,
    THREE_STATE_GENERATOR,
    TWO_STATE_GENERATOR,
    WEIGHTS,
    assert_mean,
    assert_study_agrees,
    simulate_replicas,
)
from scipy.linalg import expm

import jaxgraph as jg

CHAIN = jg.MarkovChain(THREE_STATE_GENERATOR, 0.4)
KERNEL = np.eye(3) + 0.4 * THREE_STATE_GENERATOR
JACOBIAN = np.array([[-1, -0.5], [0.2, -1.5]])
ROOT = oracle.compute_stationary_pmf(THREE_STATE_GENERATOR) @ WEIGHTS


def draw_noisy_weights(key, regime, noise=0.5):
    return jnp.array(WEIGHTS)[regime] + noise * jax.random.normal(key, [2])


def compute_direction(x, observation):
    return (JACOBIAN * (x - observation)).sum(1)


def compute_loss(x, observation):
    return ((x - observation) ** 2).sum() / 2


DRAWS = jg.SwitchingDraws(draw_noisy_weights, WEIGHTS, CHAIN)
REGRESSION = jg.Regression(WEIGHTS, CHAIN, covariance=INPUT_COVARIANCE, noise_variance=0.25)
LINEAR_COVARIANCES = oracle_approximation.compute_approximation_covariances(
    JACOBIAN, (ROOT - WEIGHTS) @ JACOBIAN.T, np.array([JACOBIAN @ JACOBIAN.T / 4] * 3), KERNEL, 2.5
)
LMS_COVARIANCES = oracle_approximation.compute_lms_covariances(
    WEIGHTS, INPUT_COVARIANCE, 0.25, KERNEL, 2.5
)


@pytest.mark.parametrize(
    ("source", "tracker", "exact"),
    [
        (DRAWS, jg.StochasticApproximation(compute_direction, 0.002), LINEAR_COVARIANCES),
        (REGRESSION, jg.LMS(0.002), LMS_COVARIANCES),
    ],
    ids=["linear", "lms"],
)
def test_covariances_match_oracle_and_simulation(source, tracker, exact):
    ode = jg.AveragedODE(source, tracker)
    np.testing.assert_allclose(ode.root, ROOT, atol=0.002)
    covariances = *ode.covariances(), ode.covariances(2.5).average
    for name, matrix in zip(("noise", "stationary", "polyak", "window"), covariances, strict=True):
        np.testing.assert_allclose(matrix, exact[name], atol=0.003 * exact[name].max())

    products = {
        f"{i}{j}": lambda x, root, i=i, j=j: (x - root)[i] * (x - root)[j]
        for i, j in [(0, 0), (0, 1), (1, 1)]
    }
    trackers = {"stationary": tracker, "window": jg.Averaged(tracker, 1250)}
    options = {"target": "average", "metrics": products, "per_replica": True, "exact": False}
    study = jg.sweep(source, trackers, steps=50_000, replicas=256, **options)
    for name, scale in ("stationary", 500), ("window", 1250):
        samples = np.array([study[f"{x}_replicas"].sel(tracker=name) for x in products]).T
        assert_mean(scale * samples, exact[name][np.triu_indices(2)], max_relative_margin=0.07)


def test_ode_path_matches_matrix_exponential():
    tracker = jg.StochasticApproximation(compute_direction, 0.001, start=[2, 2])
    times = np.array([0, 0.5, 3])
    exact = [ROOT + expm(time * JACOBIAN) @ (2 - ROOT) for time in times]
    ode = jg.AveragedODE(DRAWS, tracker)
    np.testing.assert_allclose(ode.path(times), exact, atol=0.008)
    np.testing.assert_allclose(ode.jacobian, JACOBIAN, rtol=1e-4)


def test_discontinuous_direction_has_correct_root_and_jacobian():
    levels = np.array([1.0, -1, 0.3])
    sign = jg.StochasticApproximation(lambda x, observation: jnp.sign(observation - x), 0.01)
    noiseless_source = jg.SwitchingDraws(lambda _, regime: jnp.array(levels)[regime], levels, CHAIN)
    assert jg.AveragedODE(noiseless_source, sign).root == pytest.approx(np.median(levels), abs=2e-3)

    noisy_source = jg.SwitchingDraws(lambda key, regime: 1 + 50 * jax.random.normal(key), 1.0)
    jacobian = jg.AveragedODE(noisy_source, sign).jacobian.item()
    assert jacobian == pytest.approx(-np.sqrt(2 / np.pi) / 50, rel=0.03)


def test_correlated_noise_contributes_its_long_run_variance():
    def draw(key, regime, noise, a):
        return noise, a * noise + jax.random.normal(key)

    source = jg.SwitchingDraws(draw, 0.0, state=0, parameters={"a": 0.8})
    tracker = jg.GradientDescent(compute_loss, 0.05, start=1)
    assert source.relaxation_time == pytest.approx(-1 / np.log(0.8), rel=0.1)
    assert jg.AveragedODE(source, tracker).covariances().noise.item() == pytest.approx(25, rel=0.07)

    a = np.array([-0.5, 0.8])
    study = jg.sweep(source, tracker, {"a": a}, steps=20_000, every=10)
    assert_study_agrees(study, 0.05 / 1.95 / (1 - a**2) * (1 + 0.95 * a) / (1 - 0.95 * a))


def test_projection_constrains_the_root_and_the_iterates():
    for project, root in (
        (jg.Box(0.5, 2), [0.5, 0.5]),
        (jg.Simplex(), ROOT + (1 - ROOT.sum()) / 2),
    ):
        tracker = jg.GradientDescent(compute_loss, 0.002, project=project)
        ode = jg.AveragedODE(DRAWS, tracker)
        np.testing.assert_allclose(ode.root, root, atol=0.003)
        path = jg.simulate(jax.random.key(0), DRAWS, tracker, steps=20_000, every=100).estimate
        np.testing.assert_allclose(jax.vmap(project)(path), path, atol=1e-6)
        np.testing.assert_allclose(path[20:].mean(0), root, atol=0.03)
        with pytest.raises(jg.NoFormulaError, match="boundary"):
            ode.covariances()


def test_harmonic_step_sizes_and_iterate_averaging_equal_the_sample_mean():
    observations = np.random.default_rng(0).normal(size=50)
    means = observations.cumsum() / np.arange(1, 51)
    last_observation = jg.GradientDescent(compute_loss, 1)
    for tracker in jg.GradientDescent(compute_loss, 1, decay=1), jg.Averaged(last_observation):
        np.testing.assert_allclose(jg.track(tracker, observations, like=0).estimate, means)
    moving_average = jg.track(jg.Averaged(last_observation, 8), observations, like=0).estimate
    np.testing.assert_allclose(
        moving_average, [*means[:7], *np.convolve(observations, np.ones(8) / 8, "valid")]
    )


def test_optimizer_on_a_pytree_matches_optax():
    def compute_pytree_loss(x, observation):
        return (x["a"] - observation["y"]) ** 2 + compute_loss(x["b"], observation["y"])

    def draw(key, regime):
        return {"y": regime + jax.random.normal(key)}

    source = jg.SwitchingDraws(
        draw, {"a": [0, 1], "b": [[0, 0], [1, 1]]}, jg.MarkovChain(TWO_STATE_GENERATOR, 0.01)
    )
    hyperparameters = {"learning_rate": 1, "nesterov": True}
    tracker = jg.Optimizer(compute_pytree_loss, optax.adam, hyperparameters)
    over, lengths = {"learning_rate": [0.01, 0.1], "b1": [0.5, 0.8]}, {"burn_in": 39, "steps": 1}
    study = jg.sweep(source, tracker, over, replicas=1, **lengths)

    adam = optax.adam(0.1, b1=0.5, nesterov=True)
    key = jax.random.fold_in(jax.random.key(0), 0)
    runs = jg.simulate(key, source, jg.Optimizer(compute_pytree_loss, adam), steps=40)
    state = adam.init(x := {"a": jnp.zeros(()), "b": jnp.zeros(2)})
    for y in runs.observation["y"]:
        updates, state = adam.update(jax.grad(compute_pytree_loss)(x, {"y": y}), state)
        x = optax.apply_updates(x, updates)
    chex.assert_trees_all_close(jax.tree.map(lambda rows: rows[-1], runs.estimate), x, rtol=1e-4)
    assert study.mse[1, 0].item() == pytest.approx(float(runs.squared_error[-1]), rel=1e-4)


@pytest.mark.parametrize(
    "source",
    [
        jg.SwitchingKernel(
            [[[0.9, 0.1], [0.5, 0.5]], [[0, 1], [0.1, 0.9]]],
            jg.MarkovChain(TWO_STATE_GENERATOR, 0.3),
        ),
        jg.DuplicationDeletion(
            [0.1, 0.9], [0.9, 0.2], nodes=5, chain=jg.MarkovChain(TWO_STATE_GENERATOR, 0.3)
        ),
    ],
    ids=["kernel", "graph"],
)
def test_small_step_ewma_converges_to_the_average_target(source):
    runs = simulate_replicas(
        256, source, jg.EWMA(0.001), steps=12_000, every=12_000, target="average"
    )
    assert_mean(runs.estimate[:, 0], runs.target[0, 0], max_relative_margin=0.03)


def test_ewma_mse_against_the_average_target_matches_simulation():
    over = {"rho": [0.01, 0.5], "step_size": [0.02, 0.5]}
    study = jg.sweep(
        jg.SwitchingPmf(PMFS, CHAIN), jg.EWMA(0.1), over, steps=50_000, target="average"
    )
    assert_study_agrees(study, study.mse_exact.values)


@pytest.mark.parametrize(
    ("source", "tracker", "message"),
    [
        (
            DRAWS,
            jg.StochasticApproximation(compute_loss, 0.1),
            r"move=compute_loss returns shape \(\).*\(2,\)",
        ),
        (
            DRAWS,
            jg.GradientDescent(compute_direction, 0.1),
            r"loss=compute_direction returns shape \(2,\).*a scalar",
        ),
        (
            DRAWS,
            jg.Optimizer(compute_direction, optax.sgd(0.1)),
            "loss=compute_direction returns shape",
        ),
        (DRAWS, jg.GradientDescent(lambda x, y: np.abs(x).sum(), 1), "loss=.* cannot be traced"),
        (DRAWS, jg.GradientDescent(compute_loss, 1, start=[1, 2, 3]), r"start=\(3,\) is not the"),
        (DRAWS, jg.EWMA(0.1), "EWMA tracks a distribution"),
        (DRAWS, jg.LMS(0.1), "LMS needs observations that are pairs"),
        (DRAWS, jg.HMMFilter(), "has no exact filter"),
        (jg.SwitchingDraws(lambda k, i, s: s, 0, state=0), jg.LMS(1), "draw=.* returns no state"),
        (jg.SwitchingDraws(lambda k, i: WEIGHTS[i], 0), jg.LMS(1), "draw=.* cannot be traced"),
    ],
)
def test_invalid_user_function_is_named_in_the_error(source, tracker, message):
    with pytest.raises(ValueError, match=message):
        jg.sweep(source, tracker, steps=100, burn_in=0)


def test_unstable_recursion_has_no_default_burn_in():
    tracker = jg.StochasticApproximation(lambda x, observation: x - observation, 0.1)
    with pytest.raises(ValueError, match="burn_in=None cannot be inferred"):
        jg.sweep(DRAWS, tracker)


def test_optimizer_accepts_a_prng_key():
    hyperparameters = {"learning_rate": 0.1, "key": jax.random.key(1)}
    observations = np.ones((3, 2))
    from_factory = jg.Optimizer(compute_loss, optax.noisy_sgd, hyperparameters)
    from_transformation = jg.Optimizer(compute_loss, optax.noisy_sgd(**hyperparameters))

    def compute_estimates(tracker, seed=0):
        return jg.track(tracker, observations, like=[0, 0], seed=seed).estimate

    estimates = compute_estimates(from_factory)
    np.testing.assert_allclose(estimates, compute_estimates(from_transformation))
    assert (estimates != compute_estimates(from_factory, seed=1)).all()
