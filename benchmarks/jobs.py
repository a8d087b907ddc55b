"""Jobs with random sizes and parameters, each implemented with jaxgraph and with Numba."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import jax
import numba
import numpy as np
import optax

import jaxgraph as jg
from benchmarks.peers import general
from benchmarks.workloads import RHO, SAMPLE_COUNT, Workload, build_workload, sample_log_uniform

_BASELINE_SOURCES = {"walk": "graph", "multiple": "graph", "custom": "friend", "schedule": "pmf"}


class Job(NamedTuple):
    """A simulation and its baseline, as functions of the number of steps.

    Each returns the MSE as [replica, setting], a tuple of its mean and standard error, or None if
    the job measures no error. A setting is one value of the tracker's swept parameter.
    """

    description: str
    every: int
    run_jaxgraph: Callable[[int], Any]
    run_baseline: Callable[[int], Any]
    target_seconds: float = 0.5  # duration of one baseline run
    max_steps: float = np.inf


def _compute_quadratic_loss(x: jax.Array, observation: jax.Array) -> jax.Array:
    return ((x - observation) ** 2).sum() / 2


def build_tracker(
    kind: str, setting_count: int, workload: Workload
) -> tuple[Any, dict[str, Any], Any]:
    """Return a tracker of the given `kind`, the `over` argument, and the baseline's settings."""
    step_sizes = np.geomspace(0.02, 1e-3, setting_count)
    if kind == "HMM":
        return jg.HMMFilter(), {}, (workload.source.chain.kernel, workload.targets)
    tracker, name, values = {
        "EWMA": (jg.EWMA(0.02), "step_size", step_sizes),
        "window": (jg.SlidingWindow(100), "length", np.round(2 / step_sizes)),
        "adaptive": (jg.AdaptiveEWMA(), "rate", step_sizes),
        "LMS": (jg.LMS(0.02), "step_size", step_sizes),
        "NLMS": (jg.NLMS(0.02), "step_size", step_sizes),
        "sign": (jg.SignLMS(0.02), "step_size", step_sizes),
        "averaged": (jg.Averaged(jg.LMS(0.02)), "step_size", step_sizes),
        "RLS": (jg.RLS(0.98), "forgetting", 1 - step_sizes),
        "descent": (jg.GradientDescent(_compute_quadratic_loss, 0.02), "step_size", step_sizes),
        "approximation": (
            jg.StochasticApproximation(lambda x, y: y - x, 0.02),
            "step_size",
            step_sizes,
        ),
        "Adam": (
            jg.Optimizer(_compute_quadratic_loss, optax.adam, {"learning_rate": 0.02}),
            "learning_rate",
            step_sizes,
        ),
    }[kind]
    return tracker, {name: values}, values.astype(np.float32)


def build_job(
    interface: str, source_kind: str, tracker_kind: str, rng: np.random.Generator, min_replicas: int
) -> Job:
    """Return a random job for one row of `wide.ROWS`, with at least `min_replicas` replicas."""
    replicas = round(sample_log_uniform(rng, min_replicas, max(min_replicas, 1024)))
    every = round(sample_log_uniform(rng, 1, 1000))
    has_grid = interface in ("sweep", "command") and tracker_kind != "HMM"
    setting_count = round(sample_log_uniform(rng, 1, 64)) if has_grid else 1
    workload = build_workload(source_kind, rng, replicas)
    description = (
        f"{workload.description}, {replicas} replicas, {setting_count} settings, every {every}"
    )
    baseline_sweep = general.build_sweep(
        _BASELINE_SOURCES.get(source_kind, source_kind),
        tracker_kind,
        SAMPLE_COUNT if source_kind == "multiple" else 1,
        source_kind == "schedule",
    )
    targets = workload.targets.astype(np.float32)

    if interface == "evolve":

        def run_evolve(steps: int) -> None:
            jg.evolve(workload.source, steps=steps, replicas=replicas, progress=False)

        def run_evolve_baseline(steps: int) -> None:
            model = (
                (*workload.baseline_model[:-1], 0.0)
                if source_kind == "graph"
                else workload.baseline_model
            )
            baseline_sweep(model, targets, RHO, np.zeros(0), 0, replicas, steps, steps // 2)

        return Job(
            f"{workload.description}, {replicas} replicas", 1, run_evolve, run_evolve_baseline
        )

    if interface in ("step", "advance"):
        return build_stepping_job(interface, workload, source_kind, replicas)

    tracker, over, settings = build_tracker(tracker_kind, setting_count, workload)

    if interface == "command":
        return build_cli_job(description, workload, settings, replicas, every)

    def run_baseline(steps: int) -> np.ndarray:
        return baseline_sweep(
            workload.baseline_model, targets, RHO, settings, setting_count, replicas, steps, every
        )

    def make_schedule(steps: int) -> dict[str, int]:
        return {"burn_in": steps // 2, "steps": steps // 2, "every": every}

    def run_sweep(steps: int) -> tuple[np.ndarray, np.ndarray]:
        options: Any = {"replicas": replicas, "exact": False, "progress": False}
        source = workload.source
        if source_kind == "schedule":
            jumps = np.arange(1, steps * RHO + 1, dtype=int) * round(1 / RHO)
            regimes = np.arange(len(jumps) + 1) % len(targets)
            source = replace(source, chain=jg.Schedule(regimes, jumps))
        study = jg.sweep(source, tracker, over, **options, **make_schedule(steps))
        return study.mse.values, study.mse_se.values

    @partial(jax.jit, static_argnums=0)
    def run_simulate(steps: int) -> jax.Array:
        run = partial(jg.simulate, source=workload.source, tracker=tracker, **make_schedule(steps))
        return jax.vmap(run)(jax.random.split(jax.random.key(0), replicas)).squared_error.mean(1)

    def run_baseline_on_one_core(steps: int) -> np.ndarray:
        numba.set_num_threads(1)
        try:
            return run_baseline(steps)
        finally:
            numba.set_num_threads(numba.config.NUMBA_NUM_THREADS)

    if interface == "sweep":
        return Job(
            description, every, run_sweep, run_baseline, 0.5, workload.source.length or np.inf
        )
    if interface == "simulate":
        return Job(description, every, run_simulate, run_baseline_on_one_core)

    size, chunk_length = targets.shape[1], 2 * 10**6
    observations: Any = rng.integers(size, size=chunk_length)
    if tracker_kind != "EWMA":
        observations = rng.normal(size=(chunk_length, size)), rng.normal(size=chunk_length)

    def run_track(steps: int) -> None:
        for offset in range(0, steps, chunk_length):
            jg.track(
                tracker, jax.tree.map(lambda x, n=steps - offset: x[:n], observations), every=every
            )

    def run_track_baseline(steps: int) -> None:
        for offset in range(0, steps, chunk_length):
            general.build_track(tracker_kind)(
                settings, size, observations, min(steps - offset, chunk_length), every
            )

    return Job(f"{size} entries, every {every}", every, run_track, run_track_baseline)


def build_stepping_job(interface: str, workload: Workload, source_kind: str, replicas: int) -> Job:
    """Return a job that counts observations of 1, under the caller's `vmap` and `lax.scan`."""
    source, interval = workload.source, 1 if interface == "step" else 1000

    def count_ones(state: jg.SourceState, _: None) -> tuple[jg.SourceState, jax.Array]:
        state, observations = (
            source.step(state) if interval == 1 else source.advance(state, interval)
        )
        return state, (observations == 1).sum()

    @partial(jax.jit, static_argnums=0)
    def run_scans(steps: int) -> jax.Array:
        def run_replica(key: jax.Array) -> jax.Array:
            counts = jax.lax.scan(count_ones, source.init(key), length=steps // interval)[1]
            return counts.sum() / steps

        return jax.vmap(run_replica)(jax.random.split(jax.random.key(0), replicas))

    def run_baseline(steps: int) -> np.ndarray:
        count = general.build_count(source_kind)
        return count(workload.baseline_model, len(workload.targets), RHO, replicas, steps)

    return Job(f"{workload.description}, {replicas} replicas", interval, run_scans, run_baseline)


def build_cli_job(
    description: str, workload: Workload, step_sizes: np.ndarray, replicas: int, every: int
) -> Job:
    """Return a job that runs `jaxgraph sweep` in a subprocess. The baseline only simulates."""
    p, q, nodes = workload.baseline_model[:3]
    options = {"p": p, "q": q, "nodes": nodes, "rho": RHO, "step-size": step_sizes, "every": every}

    def run_jaxgraph(steps: int) -> tuple[np.ndarray, np.ndarray]:
        all_options = options | {"replicas": replicas, "steps": steps // 2, "burn-in": steps // 2}
        flags = [f"--{name}={','.join(map(str, np.ravel(x)))}" for name, x in all_options.items()]
        with TemporaryDirectory() as output_directory:
            command = [sys.executable, "-m", "jaxgraph", "sweep", "--out", output_directory]
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": ""}  # include compilation
            subprocess.run(command + flags, check=True, capture_output=True, env=environment)
            study = jg.load(f"{output_directory}/graph.nc")
        return study.mse.values.ravel(), study.mse_se.values.ravel()

    def run_baseline(steps: int) -> np.ndarray:
        arguments = (
            np.float32(workload.targets),
            RHO,
            step_sizes,
            len(step_sizes),
            replicas,
            steps,
            every,
        )
        general.build_sweep("pmf", "EWMA")(workload.targets.cumsum(1), *arguments)
        return general.build_sweep("graph", "EWMA")(workload.baseline_model, *arguments)

    return Job(description, every, run_jaxgraph, run_baseline, target_seconds=30)
