"""Whether the squared error of LMS has a finite variance, for independent Gaussian inputs."""

import numpy as np

from jaxgraph.analytic.lms import compute_loop_gain


def has_finite_fourth_moment(
    eigenvalues: np.ndarray, step_size: float, part_count: int = 1
) -> bool:
    """Return whether E|e|^4 stays bounded, given the `eigenvalues` of the inputs' covariance.

    In its eigenbasis, with a = `step_size * eigenvalues`, Isserlis' theorem closes the recursion of
    M[i, j] = E|e_i e_j|^2. It is stable if a constant input gives it a positive fixed point.
    `part_count` is 1 for real inputs, and 2 for circular complex ones.
    """
    b, k = step_size * eigenvalues, 2 / part_count  # k is the variance of |u|^2 if its mean is 1
    if b.max() >= part_count or compute_loop_gain(eigenvalues, step_size, part_count) >= 1:
        return False
    a, identity = b[:, None], np.eye(len(b))
    pairings = 1 + k * identity
    # With t = M @ b and u = b @ t, the fixed point satisfies
    # decay * M = row_gain * t[:, None] + row_gain.T * t + total_gain * u + pairings.
    decay = 2 * (a + b) - k * (a + b) ** 2 - 2 * a * b * (2 - k * (k + 1) * (a + b - k * a * b))
    row_gain = b * (1 - 2 * (k + 1) * a * (1 - k * a)) * pairings
    total_gain = (k + 1) * a * b * pairings
    weights = b / decay
    feedback = np.diag((weights * row_gain).sum(1)) + weights * row_gain.T
    feedback += np.outer((weights * total_gain).sum(1), b)
    t = np.linalg.solve(identity - feedback, (weights * pairings).sum(1))
    return bool((decay > 0).all() and (t > 0).all())
