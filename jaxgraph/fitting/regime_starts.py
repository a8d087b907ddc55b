"""Starting values for Baum-Welch, on every time scale that the data can show.

Each start clusters the histograms of windows of one length. Windows somewhat shorter than the
visits to a regime give nearly the right model, however slow the chain is.
"""

import numpy as np
from scipy.spatial.distance import cdist

from jaxgraph.fitting.hmm_weights import Weights
from jaxgraph.fitting.sequences import Sequences

_MAX_WINDOW_COUNT = 1024
_MAX_HISTOGRAM_ENTRIES = 2**21
_MIN_WINDOWS_PER_REGIME = 4
_SEEDING_CANDIDATES = 4
_CLUSTERING_ITERATIONS = 4


def choose_starts(sequences: Sequences, regime_count: int, count: int, seed: int) -> list[Weights]:
    """Return `count` models, whose window lengths are evenly spaced on a logarithmic scale."""
    rng = np.random.default_rng(seed)
    max_length = len(sequences.symbols) / (_MIN_WINDOWS_PER_REGIME * regime_count)
    max_length = np.clip(max_length, 1, sequences.lengths.max())
    lengths = max_length ** ((np.arange(count) + 0.5) / count)
    return [_choose_start(sequences, regime_count, int(length), rng) for length in lengths]


def _choose_start(
    sequences: Sequences, regime_count: int, window_length: int, rng: np.random.Generator
) -> Weights:
    histograms = _count_windows(sequences, window_length, rng)
    labels = _cluster_points(np.sqrt(histograms), regime_count, rng)  # by Hellinger distance
    emission = (labels == np.arange(regime_count)[:, None]) @ histograms
    # Baum-Welch is slow to increase a small probability, so each pmf includes the overall one.
    prior = sequences.counts / sequences.counts.sum() * rng.uniform(0.5, 1.5, emission.shape)
    emission += prior * (1 + 0.1 * emission.sum(1, keepdims=True))
    transition = rng.uniform(0.5, 1.5, (regime_count, regime_count)) / regime_count
    transition += 2 * (window_length - 1) * np.eye(regime_count)
    return Weights(np.ones(regime_count), transition, emission).normalize()


def _count_windows(sequences: Sequences, length: int, rng: np.random.Generator) -> np.ndarray:
    """Return the histograms of a random sample of disjoint windows, as [window, symbol]."""
    symbols, symbol_count = sequences.symbols, len(sequences.values)
    windows = symbols[: len(symbols) // length * length].reshape(-1, length)
    count = min(len(windows), _MAX_WINDOW_COUNT, _MAX_HISTOGRAM_ENTRIES // symbol_count)
    indices = rng.choice(len(windows), count, replace=False)
    return np.array([np.bincount(windows[i], minlength=symbol_count) for i in indices], float)


def _cluster_points(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return each point's label from k-means, with greedy k-means++ seeding."""
    distances, centers = np.full(len(points), 1e100), list[np.ndarray]()
    for _ in range(count):
        weights = distances + 1e-100  # uniform if every point is already a centre
        candidates = rng.choice(points, _SEEDING_CANDIDATES, p=weights / weights.sum())
        trials = np.minimum(distances, cdist(candidates, points, "sqeuclidean"))
        best = trials.sum(1).argmin() if centers else 0
        distances, centers = trials[best], [*centers, candidates[best]]
    for _ in range(_CLUSTERING_ITERATIONS):
        labels = cdist(centers, points, "sqeuclidean").argmin(0)
        for label in np.unique(labels):
            centers[label] = points[labels == label].mean(0)
    return labels
