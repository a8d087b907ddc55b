"""Compare `sweep` with hand-written CUDA kernels, on the headline workload and on LMS."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial

import numpy as np

import jaxgraph as jg
from benchmarks import headline
from benchmarks.peers.workload import MEASUREMENT_INTERVAL, REGIME_COUNT, RHOS, STEP_SIZES, Sweep
from benchmarks.timing import DISAGREEMENT_MESSAGE, print_machine_info, time_interleaved

OPTIMA = np.random.default_rng(0).normal(size=(REGIME_COUNT, 8))
LMS_STEP_SIZES = STEP_SIZES / 4


def sweep_graph(replicas: int, steps: int) -> np.ndarray:
    """Return jaxgraph's MSE on the headline workload, as [rho, step size]."""
    return headline.run_jaxgraph(replicas, steps).mse.values


def sweep_lms(replicas: int, steps: int) -> np.ndarray:
    """Return jaxgraph's MSE for LMS on a switching regression, as [rho, step size]."""
    source, over = jg.Regression(OPTIMA, headline.CHAIN), {"rho": RHOS, "step_size": LMS_STEP_SIZES}
    schedule = {"burn_in": steps // 2, "steps": steps // 2, "every": MEASUREMENT_INTERVAL}
    options = {"replicas": replicas, "exact": False, "progress": False}
    return jg.sweep(source, jg.LMS(0.01), over, **schedule, **options).mse.values


def load_comparisons() -> dict[str, tuple[Sweep, Sweep, int]]:
    """Return jaxgraph's function, the baseline and its maximum steps, by label. Requires CuPy."""
    from benchmarks.peers import lms_with_cuda, with_cuda

    lms_baseline = partial(lms_with_cuda.run_sweep, optima=OPTIMA, step_sizes=LMS_STEP_SIZES)
    return {
        # This kernel reaches its full throughput early, and a longer run would take minutes.
        "Headline, plain CUDA": (sweep_graph, with_cuda.run_plain_sweep, 100_000),
        "Headline, tuned CUDA": (sweep_graph, with_cuda.run_tuned_sweep, sys.maxsize),
        "LMS, plain CUDA": (sweep_lms, lms_baseline, sys.maxsize),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument(
        "--replicas", type=int, nargs="+", default=[1024, 8192, 65536], help="total over the 8 rhos"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rtol", type=float, default=0.05, help="tolerance for comparing MSEs")
    options, all_agree = parser.parse_args(arguments), True
    comparisons = load_comparisons()
    print_machine_info()
    print(f"{'':22}{'replicas':>9}{'steps':>9}{'steps/s':>10}{'baseline':>10}{'ratio':>7}  agrees")
    for name, (run_jaxgraph, run_baseline, max_baseline_steps) in comparisons.items():
        for replica_count in options.replicas:
            for steps in options.steps:
                baseline_steps = min(steps, max_baseline_steps)
                calls = {
                    "jaxgraph": partial(run_jaxgraph, replica_count // len(RHOS), steps),
                    "baseline": partial(run_baseline, replica_count // len(RHOS), baseline_steps),
                }
                actual, expected = time_interleaved(calls, options.rounds).values()
                rate = replica_count * steps / actual.median_seconds
                baseline_rate = replica_count * baseline_steps / expected.median_seconds
                # At the two largest rhos, every replica has hundreds of regime switches.
                agrees = np.allclose(actual.result[-2:], expected.result[-2:], rtol=options.rtol)
                all_agree &= agrees
                columns = f"{rate:10.2e}{baseline_rate:10.2e}{rate / baseline_rate:7.2f}"
                print(f"{name:22}{replica_count:9}{steps:9}{columns}  {agrees}", flush=True)
    sys.exit(0 if all_agree else DISAGREEMENT_MESSAGE)


if __name__ == "__main__":
    main()
