"""Measure fixed costs: importing, compilation, the CLI, and `simulate` under a caller's `vmap`."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from tempfile import TemporaryDirectory

import jax
import numpy as np
import psutil

import jaxgraph as jg
from benchmarks.headline import MODEL
from benchmarks.peers import general
from benchmarks.peers.workload import compute_stationary_pmf
from benchmarks.timing import print_machine_info, time_call, time_interleaved

SWEEP_SETUP = """
import jaxgraph as jg
chain = jg.MarkovChain([[-1, 1], [1, -1]], 0.01)
model = jg.DuplicationDeletion([0.1, 0.4], 0.1, nodes=50, chain=chain)
"""
SMALL_SWEEP = "jg.sweep(model, jg.EWMA(0.1), {'step_size': [0.01, 0.1]}, replicas=16, steps=2000)"
SIZES = [50, 100, 200, 400, 800, 1600]

# Each label's untimed setup and timed statement.
STATEMENTS = {
    "Import, after JAX": ("import jax", "import jaxgraph"),
    "First small sweep": (SWEEP_SETUP, SMALL_SWEEP),
    "With exact=False": (SWEEP_SETUP, SMALL_SWEEP.replace("replicas", "exact=False, replicas")),
    "With six sizes": (SWEEP_SETUP, SMALL_SWEEP.replace("{", f"{{'nodes': {SIZES}, ")),
    "Second sweep, new step sizes": (
        SWEEP_SETUP + SMALL_SWEEP,
        SMALL_SWEEP.replace("0.01", "0.02"),
    ),
}


def time_statement(setup: str, statement: str, process_count: int, cache_path: str = "") -> float:
    """Return the median seconds of `statement` after `setup`, over new Python processes.

    They share a compilation cache at `cache_path`, unless it is empty.
    """
    script = f"import time\n{setup}\nt = time.time()\n{statement}\nprint(time.time() - t)"
    command = [sys.executable, "-c", script]
    run = partial(subprocess.check_output, command, env=build_environment(cache_path))
    return float(np.median([float(run()) for _ in range(process_count)]))


def build_environment(cache_path: str) -> dict[str, str]:
    """Return this process's environment, with all programs cached at any `cache_path`."""
    return os.environ | {
        "JAX_COMPILATION_CACHE_DIR": cache_path,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


def compare_cold_and_warm_cache(process_count: int) -> None:
    """Print the time of a process's first small sweep, with an empty cache and with a full one."""
    with TemporaryDirectory() as directory:
        paths = [f"{directory}/{index}" for index in range(process_count)]
        cold, warm = np.median(
            [[time_statement(SWEEP_SETUP, SMALL_SWEEP, 1, x) for _ in range(2)] for x in paths], 0
        )
    print(f"With a warm cache, a first sweep takes {warm:.2f} s of {cold:.2f} s: {warm / cold:.2f}")


def compare_cli_with_numba(cli_options: Sequence[str]) -> None:
    """Print the total time of `jaxgraph sweep`, and that of its two simulations in plain Numba."""
    with TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "jaxgraph", "sweep", "--out", directory, *cli_options]
        options = {"stderr": subprocess.DEVNULL, "env": build_environment(cache_path="")}
        _, seconds = time_call(lambda: subprocess.check_output(command, **options))
        study = jg.load(f"{directory}/graph.nc")
    model = json.loads(study.model)
    p, q = (np.array(x) for x in np.broadcast_arrays(model["p"], model["q"]))
    pmfs = np.array([*map(compute_stationary_pmf, p)])
    models = {"graph": (p, q, model["nodes"], pmfs.shape[1], 1.0), "pmf": pmfs.cumsum(1)}
    pmfs, step_sizes = np.float32(pmfs), np.float32(study.step_size)
    counts = len(step_sizes), study.replicas, study.burn_in + study.steps, study.every

    def run_baseline(name: str) -> list[np.ndarray]:
        run_sweep = general.build_sweep(name, "EWMA")
        return [run_sweep(models[name], pmfs, rho, step_sizes, *counts) for rho in study.rho.values]

    errors, baseline_seconds = time_call(lambda: {name: run_baseline(name) for name in models})
    print(f"The command takes {seconds:.0f} s, and Numba {baseline_seconds:.0f} s")
    print(f"Mean graph MSE: {study.mse.values.mean():.3e}, Numba {np.mean(errors['graph']):.3e}")


def measure_vmap_time_ratio(replicas: int, steps: int) -> float:
    """Return the time of `simulate` under `vmap` divided by that of the equivalent `sweep`."""
    schedule, tracker = {"burn_in": steps // 2, "steps": steps // 2, "every": 100}, jg.EWMA(0.01)
    keys = jax.random.split(jax.random.key(0), replicas)
    simulate = jax.jit(jax.vmap(partial(jg.simulate, source=MODEL, tracker=tracker, **schedule)))
    options = {"replicas": replicas, "exact": False, "progress": False}
    sweep = partial(jg.sweep, MODEL, tracker, **options, **schedule)
    timings = time_interleaved(
        {"simulate": lambda: simulate(keys), "sweep": lambda: sweep().mse.values}
    )
    return float(np.median(timings["simulate"].seconds / timings["sweep"].seconds))


@contextmanager
def pin_to_one_core() -> Iterator[None]:
    """Restrict every thread of this process to one core, and restore the CPU affinity on exit."""

    def set_affinity(cores: list[int]) -> None:
        for thread in psutil.Process().threads():
            with suppress(psutil.NoSuchProcess):  # the thread has exited
                psutil.Process(thread.id).cpu_affinity(cores)

    original_cores = psutil.Process().cpu_affinity()
    set_affinity(original_cores[:1])
    try:
        yield
    finally:
        set_affinity(original_cores)


def main(
    process_count: int = 3,
    cli_options: Sequence[str] = (),
    vmap_replicas: int = 256,
    vmap_steps: int = 100_000,
) -> None:
    print_machine_info()
    for label, (setup, statement) in STATEMENTS.items():
        print(f"{label}: {time_statement(setup, statement, process_count):.2f} s")
    compare_cold_and_warm_cache(process_count)
    compare_cli_with_numba(cli_options)
    with pin_to_one_core():
        ratio = measure_vmap_time_ratio(vmap_replicas, vmap_steps)
    print(f"On one core, simulate under vmap takes {ratio:.2f} of sweep's time")


if __name__ == "__main__":
    main()
