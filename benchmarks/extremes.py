"""Long-running checks of memory use, checkpoint overhead, interval coverage and small step sizes.

The arguments select checks by their names in `CHECKS`. The default is all of them.
"""

import sys
from collections.abc import Sequence
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr
from scipy.stats import binom, t

import jaxgraph as jg
from benchmarks.headline import GRID, MODEL
from benchmarks.timing import get_peak_memory_bytes, print_machine_info, time_call, time_interleaved

PMFS = np.array([[0.7, 0.2, 0.09, 0.01], [0.1, 0.5, 0.3, 0.1], [0.25, 0.05, 0.1, 0.6]])
CHAIN = jg.MarkovChain([[-1, 0.6, 0.4], [0.5, -1.2, 0.7], [0.3, 0.5, -0.8]], 1e-3)


def check_interval_coverage(seed_count: int = 1000) -> bool:
    """Return whether 95% confidence intervals cover the exact MSE for 93% to 97% of the seeds.

    Cells flagged `rare` are excluded. Control variates apply with 128 replicas but not with 32.
    """
    over = {"rho": np.r_[1e-12, np.geomspace(1e-7, 1e-2, 11)], "step_size": [0.02, 0.2]}
    options = {"burn_in": 500, "steps": 2000, "every": 10, "progress": False}
    run_sweep = partial(jg.sweep, jg.SwitchingPmf(PMFS, CHAIN), jg.EWMA(0.1), over, **options)
    passed = True
    for replicas in 32, 128:
        exact_mse = run_sweep(replicas=2).mse_exact
        runs = [run_sweep(replicas=replicas, seed=seed, exact=False) for seed in range(seed_count)]
        studies = xr.concat(runs, "seed")
        is_covered = abs(studies.mse - exact_mse) < t.ppf(0.975, replicas - 1) * studies.mse_se
        trial_count = (~studies.rare).sum("seed")
        covered_count = (is_covered & ~studies.rare).sum("seed")
        low, high = binom.ppf(0.001, trial_count, 0.93), binom.isf(0.001, trial_count, 0.97)
        passed &= bool(((low <= covered_count) & (covered_count <= high)).all())
        table = {
            "switches": runs[0].switches,
            "not rare": trial_count,
            "coverage": covered_count / trial_count,
            "coverage including rare": is_covered.mean("seed"),
        }
        print(f"{replicas} replicas\n{xr.Dataset(table).to_dataframe().round(3).to_string()}")
    return passed


def check_peak_memory(replicas: int = 100_000, max_bytes: float = 4e9) -> bool:
    """Return whether a graph sweep with many replicas stays below `max_bytes` of memory."""
    options = {"replicas": replicas, "burn_in": 5000, "steps": 5000, "every": 100, "exact": False}
    over = {"step_size": GRID["step_size"]}
    _, seconds = time_call(lambda: jg.sweep(MODEL, jg.EWMA(0.01), over, **options))
    peak_bytes = get_peak_memory_bytes()
    print(f"{replicas:,} replicas of 10,000 steps: {seconds:.0f} s, peak {peak_bytes / 1e9:.2f} GB")
    return peak_bytes < max_bytes


def check_long_run(
    steps: int = 3 * 10**9, step_sizes: Sequence[float] = (1e-8, 1e-7, 1e-6)
) -> bool:
    """Return whether the MSE matches its exact value. The default run exceeds 2^32 steps."""
    source, over = jg.SwitchingPmf(PMFS[0]), {"step_size": list(step_sizes)}
    study = jg.sweep(source, jg.EWMA(0.1), over, replicas=8, steps=steps, every=1000)
    print(f"{study.burn_in + study.steps:,} steps")
    print(study[["mse", "mse_se", "mse_exact"]].to_dataframe())
    return bool((abs(study.mse - study.mse_exact) < t.isf(0.001, 7) * study.mse_se).all())


def check_checkpoint_overhead(steps: int = 10**7, max_overhead: float = 0.05) -> bool:
    """Return whether a checkpoint adds less than the fraction `max_overhead` to a sweep's time."""
    options = {"replicas": 8, "burn_in": 50_000, "steps": steps, "exact": False, "progress": False}
    run_sweep = partial(jg.sweep, MODEL, jg.EWMA(0.01), GRID, **options)
    with TemporaryDirectory() as directory:
        paths = (Path(directory) / f"{i}.nc" for i in count())
        baseline, checkpointed = time_interleaved(
            {"baseline": run_sweep, "checkpointed": lambda: run_sweep(checkpoint=next(paths))}
        ).values()
    overhead = np.median(checkpointed.seconds / baseline.seconds) - 1
    print(f"A checkpoint adds {overhead:.1%} to a run of {baseline.median_seconds:.0f} s")
    return bool(overhead < max_overhead)


CHECKS = {
    "replicas": check_peak_memory,
    "checkpoints": check_checkpoint_overhead,
    "coverage": check_interval_coverage,
    "long_run": check_long_run,
}


def main(check_names: Sequence[str] = ()) -> None:
    print_machine_info()
    failed_names = [name for name in check_names or CHECKS if not CHECKS[name]()]
    sys.exit(f"Failed: {', '.join(failed_names)}" if failed_names else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
