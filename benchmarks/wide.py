"""Compare each source, sampler and tracker with a plain Numba baseline, through each interface."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.jobs import Job, build_job
from benchmarks.timing import DISAGREEMENT_MESSAGE, print_machine_info, time_call, time_interleaved

# Interface, source, tracker.
ROWS = [
    *[("sweep", "graph", "EWMA")] * 5,
    ("sweep", "graph", "window"),
    *(("sweep", source, "EWMA") for source in ("walk", "growing", "pmf", "kernel", "zipf")),
    *(("sweep", "pmf", tracker) for tracker in ("window", "adaptive", "HMM")),
    *(("sweep", "regression", name) for name in ("LMS", "NLMS", "sign", "RLS", "averaged")),
    *(("sweep", "draws", tracker) for tracker in ("descent", "Adam")),
    *(("simulate", *pair) for pair in [("graph", "EWMA"), ("pmf", "EWMA"), ("regression", "LMS")]),
    *(("evolve", source, "none") for source in ("graph", "growing")),
    *(("track", *pair) for pair in [("pmf", "EWMA"), ("regression", "LMS")]),
    ("command", "graph", "EWMA"),
    *(("sweep", source, "EWMA") for source in ("friend", "custom", "noisy", "multiple")),
    *(("sweep", source, "EWMA") for source in ("rule", "recorded", "schedule")),
    ("sweep", "draws", "approximation"),
    *((interface, "graph", "none") for interface in ("step", "advance")),
]


def calibrate_steps(job: Job) -> int:
    """Return the number of steps for which the baseline runs for about `job.target_seconds`."""
    steps, max_steps = 2 * job.every, 0.99 * job.max_steps
    job.run_baseline(steps)
    while (seconds := time_call(partial(job.run_baseline, steps))[1]) < job.target_seconds / 4:
        if 3 * steps > max_steps:
            break
        steps *= 3
    return round_steps(min(steps * job.target_seconds / seconds, max_steps), job.every)


def round_steps(steps: float, every: int) -> int:
    """Round to a positive multiple of 2 * `every`, so that `every` divides each half of a run."""
    return 2 * every * max(round(steps / (2 * every)), 1)


def format_agreement(result: Any, baseline_result: Any) -> str:
    """Return "yes" if two MSEs are within five standard errors, "NO" if not, or "-" for no MSE."""
    if baseline_result is None:
        return "-"

    def summarize_replicas(values: Any) -> tuple[np.ndarray, np.ndarray]:
        return values.mean(0), values.std(0, ddof=1) / len(values) ** 0.5

    mse, mse_se = result if isinstance(result, tuple) else summarize_replicas(result)
    baseline_mse, baseline_se = summarize_replicas(baseline_result)
    tolerance = 5 * np.hypot(mse_se, baseline_se) + 1e-3 * baseline_mse + 1e-9
    return "yes" if (abs(mse - baseline_mse) < tolerance).all() else "NO"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--replicas", type=int, default=16, help="minimum per job")
    parser.add_argument("--steps", type=int, help="default: calibrated from the baseline's time")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("rows", type=int, nargs="*", default=range(len(ROWS)))
    options, table = parser.parse_args(arguments), []
    print_machine_info()
    for i in options.rows:
        job = build_job(*ROWS[i], np.random.default_rng([options.seed, i]), options.replicas)
        steps = round_steps(options.steps, job.every) if options.steps else calibrate_steps(job)
        functions = {
            "jaxgraph": partial(job.run_jaxgraph, steps),
            "baseline": partial(job.run_baseline, steps),
        }
        timing, baseline = time_interleaved(functions, options.rounds).values()
        speedup = np.median(baseline.seconds / timing.seconds)
        line = f"{speedup:7.2f} {format_agreement(timing.result, baseline.result):>6} {i:3}  "
        line += f"{' '.join(ROWS[i]):26} {job.description}, {steps} steps"
        table.append((speedup, line))
        print(line, file=sys.stderr, flush=True)
        jax.clear_caches()
    print("speedup agrees row", *(line for _, line in sorted(table)), sep="\n")
    sys.exit(DISAGREEMENT_MESSAGE if any(" NO " in line for _, line in table) else 0)


if __name__ == "__main__":
    main()
