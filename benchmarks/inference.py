"""Compare `fit_regimes` with hmmlearn, for the same iterations from the same 16 starting models."""

import sys
import warnings
from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from hmmlearn.hmm import CategoricalHMM

import jaxgraph as jg
from benchmarks.timing import DISAGREEMENT_MESSAGE, print_machine_info, time_interleaved
from jaxgraph.fitting.baum_welch import PLAIN_ITERATIONS
from jaxgraph.fitting.hmm_weights import Weights
from jaxgraph.fitting.regime_starts import choose_starts
from jaxgraph.fitting.regimes import fit_regimes
from jaxgraph.fitting.sequences import validate_sequences

RESTARTS, RHO = 16, 1e-3
SHAPES = [(2, 4), (3, 20), (6, 20)]  # regime count, value count


def simulate_observations(regime_count: int, value_count: int, steps: int) -> np.ndarray:
    """Return one run of a model with random pmfs, which switches to any other regime at `RHO`."""
    pmfs = np.random.default_rng(0).dirichlet(np.full(value_count, 3), regime_count)
    chain = jg.MarkovChain((1 - regime_count * np.eye(regime_count)) / (regime_count - 1), RHO)
    run = jg.simulate(jax.random.key(0), jg.SwitchingPmf(pmfs, chain), jg.EWMA(0.1), steps=steps)
    return np.asarray(run.observation)


def run_jaxgraph(observations: np.ndarray, regime_count: int, iteration_count: int) -> float:
    """Return the best log-likelihood. The time includes choosing the starts and the diagnostics."""
    options = {"max_iterations": iteration_count, "tolerance": 0, "progress": False}
    with warnings.catch_warnings(action="ignore"):  # `tolerance=0` never converges
        return fit_regimes(observations, regime_count, restarts=RESTARTS, **options).log_likelihood


def run_hmmlearn(
    observations: np.ndarray, starts: Sequence[Weights], iteration_count: int, implementation: str
) -> float:
    """Return the best log-likelihood from `starts`."""
    options = {"n_iter": iteration_count, "tol": -np.inf, "implementation": implementation}
    column, log_likelihoods = observations[:, None], []
    for start in starts:
        model = CategoricalHMM(len(start.initial), init_params="", **options)
        model.startprob_, model.transmat_, model.emissionprob_ = map(np.copy, start)
        log_likelihoods.append(model.fit(column).score(column))
    return max(log_likelihoods)


def compare_with_hmmlearn(
    regime_count: int, value_count: int, steps: int, iteration_count: int, round_count: int
) -> bool:
    """Print the times and the speedup, and return whether the log-likelihoods agree."""
    observations = simulate_observations(regime_count, value_count, steps)
    sequences = validate_sequences("observations", observations)
    starts = choose_starts(sequences, regime_count, RESTARTS, seed=0)
    run_baseline = partial(run_hmmlearn, sequences.symbols.astype(int))
    probes = {name: partial(run_baseline, starts[:1], 2, name) for name in ("scaling", "log")}
    probe_timings = time_interleaved(probes, round_count)
    implementation = min(probes, key=lambda name: probe_timings[name].median_seconds)
    jobs = {
        "jaxgraph": partial(run_jaxgraph, observations, regime_count, iteration_count),
        "hmmlearn": partial(run_baseline, starts, iteration_count, implementation),
    }
    timing, baseline = time_interleaved(jobs, round_count).values()
    print(
        f"{regime_count} regimes,{value_count:3} values: {timing.median_seconds:.2f} s",
        f"(first call {timing.first_seconds:.2f} s),",
        f"{np.median(baseline.seconds / timing.seconds):.1f} x hmmlearn ({implementation}),",
        f"log-likelihoods differ by {abs(timing.result - baseline.result):.0e}",
    )
    return bool(np.isclose(timing.result, baseline.result, rtol=1e-10))


def main(
    shapes: Sequence[tuple[int, int]] = SHAPES,
    steps: int = 100_000,
    iteration_count: int = PLAIN_ITERATIONS,  # later iterations differ from hmmlearn's
    round_count: int = 3,
) -> None:
    print_machine_info()
    sizes = steps, iteration_count, round_count
    agreements = [compare_with_hmmlearn(*shape, *sizes) for shape in shapes]
    sys.exit(0 if all(agreements) else DISAGREEMENT_MESSAGE)


if __name__ == "__main__":
    main()
