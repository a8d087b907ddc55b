"""Compare with tuned Numba the time until every headline grid cell has a 1% standard error."""

import sys
from functools import partial

import numpy as np
from scipy.stats import norm

import jaxgraph as jg
from benchmarks.headline import GRID, MODEL
from benchmarks.peers import with_numba
from benchmarks.peers.workload import MEASUREMENT_INTERVAL
from benchmarks.timing import DISAGREEMENT_MESSAGE, print_machine_info, time_interleaved

REPLICAS_PER_BATCH = 64


def run_jaxgraph(rtol: float, steps: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the MSE, its standard error and the total replicas of a sweep that meets `rtol`."""
    schedule = {"burn_in": steps // 2, "steps": steps // 2, "every": MEASUREMENT_INTERVAL}
    study = jg.sweep(MODEL, jg.EWMA(0.01), GRID, rtol=rtol, exact=False, progress=False, **schedule)
    return study.mse.values, study.mse_se.values, int(study.replica_count.sum())


def run_baseline(rtol: float, steps: int) -> tuple[np.ndarray, np.ndarray, int, int]:
    """Return the same as `run_jaxgraph`, adding replicas to the whole grid.

    The last result is the total that would have sufficed if each rho had stopped separately.
    """
    batches, is_met, needed_count = [], np.zeros(len(GRID["rho"]), bool), 0
    while True:
        batches.append(
            with_numba.run_replicas(with_numba.run_tuned_replica, REPLICAS_PER_BATCH, steps)
        )
        needed_count += REPLICAS_PER_BATCH * int((~is_met).sum())
        errors = np.concatenate(batches)
        mse, standard_error = errors.mean(0), errors.std(0, ddof=1) / len(errors) ** 0.5
        is_met |= (standard_error <= rtol * mse).all(1)
        if (standard_error <= rtol * mse).all():
            return mse, standard_error, len(errors) * len(mse), needed_count


def main(rtol: float = 0.01, steps: int = 100_000) -> None:
    print_machine_info()
    functions = {"jaxgraph": run_jaxgraph, "Numba, tuned": run_baseline}
    timings = time_interleaved({name: partial(f, rtol, steps) for name, f in functions.items()}, 1)
    for name, timing in timings.items():
        print(
            f"{name:14}{timing.result[2]:7,} replicas{timing.median_seconds:7.1f} s "
            f"({timing.first_seconds:.1f} s with compilation)"
        )
    (mse, mse_se, _), (baseline_mse, baseline_se, _, needed_count) = (
        x.result for x in timings.values()
    )
    max_z_score = abs((mse - baseline_mse) / np.hypot(mse_se, baseline_se)).max()
    speedup = timings["Numba, tuned"].median_seconds / timings["jaxgraph"].median_seconds
    print(f"Speedup {speedup:.1f}; the maximum difference is {max_z_score:.1f} standard errors")
    print(f"Allocated by rho, Numba would need {needed_count:,} replicas")
    sys.exit(0 if max_z_score < norm.isf(1e-3 / mse.size) else DISAGREEMENT_MESSAGE)


if __name__ == "__main__":
    main()
