"""Dense float64 reference implementations, written for clarity and small sizes.

A pmf is a row vector whose entry k is the probability of degree k, and kernels are row-stochastic.
The symbols follow docs/theory.md: N is the node count, theta_n the regime, A = I + rho Q its
kernel, pi its pmf, G[i] the sample pmf in regime i, g the degree pmf, x the estimate, and eps the
step size. A suffix 0 marks an initial value.
"""

from __future__ import annotations

from itertools import product
from math import comb, expm1, log

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


# Markov chains
def compute_stationary_pmf(T: Array) -> Array:
    """Return the stationary pmf of an irreducible kernel or generator, by GTH elimination."""
    T = np.array(T, dtype=float)
    for k in range(len(T) - 1, 0, -1):
        T[:k, k] /= T[k, :k].sum()
        T[:k, :k] += np.outer(T[:k, k], T[k, :k])
    pmf = np.ones(len(T))
    for k in range(1, len(T)):
        pmf[k] = pmf[:k] @ T[:k, k]
    return pmf / pmf.sum()


def compute_chain_covariance(T: Array) -> Array:
    """Return the long-run covariance of the state indicator of a chain with kernel T."""
    pmf = compute_stationary_pmf(T)
    DZ = pmf[:, None] * np.linalg.inv(np.eye(len(T)) - T + pmf)
    return DZ + DZ.T - np.diag(pmf) - np.outer(pmf, pmf)


# Exact finite graphs
def _make_copy_kernel(N: int, p: float) -> Array:
    """Return the N x (N+1) matrix whose row j is the pmf of 1 + Binomial(j, p)."""
    C = np.zeros((N, N + 1))
    C[0, 1] = 1.0
    for j in range(1, N):
        C[j, 1:] = (1 - p) * C[j - 1, 1:] + p * C[j - 1, :-1]
    return C


def make_deletion_kernel(N: int) -> Array:
    """Return the N x (N-1) degree kernel for deleting a uniformly sampled node."""
    loss_probability = np.arange(N)[:, None] / (N - 1)
    return (1 - loss_probability) * np.eye(N, N - 1) + loss_probability * np.eye(N, N - 1, -1)


def make_duplication_kernel(N: int, p: float) -> Array:
    """Return the N x (N+1) degree kernel for duplicating a uniformly sampled node."""
    gain = 1 + p * np.arange(N)[:, None]
    old_nodes = (N - gain) * np.eye(N, N + 1) + gain * np.eye(N, N + 1, 1)
    return (old_nodes + _make_copy_kernel(N, p)) / (N + 1)


def make_fixed_size_kernel(N: int, p: float, q: float) -> Array:
    """Return the N x N degree kernel of a step without growth."""
    return (1 - q) * np.eye(N) + q * make_deletion_kernel(N) @ make_duplication_kernel(N - 1, p)


def make_growth_kernel(N: int, p: float, q: float, spare_newborn: bool) -> Array:
    """Return the N x (N+1) degree kernel of a step with growth."""
    duplication = make_duplication_kernel(N, p)
    if not spare_newborn:
        return duplication @ make_fixed_size_kernel(N + 1, p, q)
    j, b = np.arange(N)[:, None], np.arange(N + 1)[:, None]
    g = (1 + p * j) / N
    old_nodes = (N - 1 - j) * ((1 - g) * np.eye(N) + g * np.eye(N, k=1))
    old_nodes += j * ((1 - g) * np.eye(N, k=-1) + g * np.eye(N))
    new_node = _make_copy_kernel(N, p) @ ((N - b) * np.eye(N + 1, N) + b * np.eye(N + 1, N, -1)) / N
    return (1 - q) * duplication + q * ((old_nodes + new_node) / N) @ duplication


def compute_expected_pmf(
    g0: Array, pi0: Array, A: Array, p: Array, q: Array, r: float, n: int, spare_newborn: bool
) -> Array:
    """Return H[i, k] = E[g_n[k] 1{theta_n = i}], starting from a graph of len(g0) nodes."""
    m, H = len(A), {len(g0): np.outer(pi0, g0)}
    for _ in range(n):
        next_H: dict[int, Array] = {}
        for N, h in H.items():
            if r < 1:
                rows = [h[i] @ make_fixed_size_kernel(N, p[i], q[i]) for i in range(m)]
                next_H[N] = next_H.get(N, 0.0) + (1 - r) * A.T @ rows
            if r > 0:
                rows = [h[i] @ make_growth_kernel(N, p[i], q[i], spare_newborn) for i in range(m)]
                next_H[N + 1] = next_H.get(N + 1, 0.0) + r * A.T @ rows
        H = next_H
    return np.sum([np.pad(h, ((0, 0), (0, max(H) - N))) for N, h in H.items()], axis=0)


def compute_next_pmf(adjacency: Array, p: float, q: float, isolation: str) -> Array:
    """Return the expected degree pmf after one step with r = 0, under the `isolation` rule."""
    N, degree = len(adjacency), adjacency.sum(1).astype(int)
    pmf = np.bincount(degree, minlength=N) / N
    is_deletable = (adjacency @ (degree == 1) == 0) | (isolation == "allow")
    remaining_degrees = [
        np.delete(degree - adjacency[w].astype(int), w) for w in np.flatnonzero(is_deletable)
    ]
    next_pmfs = [
        np.bincount(d, minlength=N - 1) / (N - 1) @ make_duplication_kernel(N - 1, p)
        for d in remaining_degrees
    ]
    return pmf + q * sum(g - pmf for g in next_pmfs) / (
        max(len(remaining_degrees), 1) if isolation == "redraw" else N
    )


def compute_fixed_size_pmf(N: int, p: float) -> Array:
    """Return the stationary expected degree pmf at size N, for p < 1 and any q > 0."""
    return compute_stationary_pmf(make_fixed_size_kernel(N, p, 1.0))


def compute_fixed_size_summary(N: int, p: float, q: float) -> dict[str, float]:
    """Return the stationary mean degree and the spectral gap of the fixed-size kernel."""
    c = N - 1 - p * (N - 2)
    return {"mean_degree": (N - 1) / c, "gap": 2 * q * c / (N * (N - 1))}


def compute_expected_edge_count(N0: int, edges0: float, N: int, p: float, q: float) -> float:
    """Return the expected edge count at size N, for r = 1 and `spare_newborn=False`."""
    edge_count = edges0
    for size in range(N0, N):
        edge_count = 1 + edge_count * (1 + 2 * p / size)
        edge_count = (1 - q) * edge_count + q * (
            1 + edge_count * (1 - 2 / (size + 1)) * (1 + 2 * p / size)
        )
    return edge_count


# Large graphs
def make_limit_generator(K: int, p: float, kappa: float) -> Array:
    """Return the large-graph generator truncated to degrees 0..K-1, for kappa = q / (r + q)."""
    k = np.arange(K)[:, None]
    L = (1 + p * k) * np.eye(K, k=1) + kappa * k * np.eye(K, k=-1) + _make_copy_kernel(K, p)[:, :K]
    np.fill_diagonal(L, 0.0)
    return L - np.diag(L.sum(1))


def compute_limit_pmf(K: int, p: float, kappa: float) -> Array:
    """Return the stationary pmf of `make_limit_generator`."""
    return compute_stationary_pmf(make_limit_generator(K, p, kappa))


def compute_printed_pmfs(N: int, p: float) -> dict[str, Array]:
    """Return two pmfs on degrees 1..N from eq. 6 of Hamdi et al. (2014). Entry 0 is zero."""
    L = make_limit_generator(N + 2, p, 1.0)[1:-1, 1:-1]
    w, v = np.linalg.eig(L.T)
    perron = v[:, w.real.argmax()].real
    return {
        "reflected": np.r_[0.0, compute_stationary_pmf(L)],
        "perron": np.r_[0.0, perron / perron.sum()],
    }


def compute_tail_exponent(p: float, kappa: float) -> float:
    """Return the power-law exponent beta > 1, or NaN if the limit has no power-law tail."""
    if not (p > 0 and p + log(p) < kappa < p):
        return float("nan")
    lo, hi = 0.0, 1 / (p - kappa)
    for _ in range(200):
        s = (lo + hi) / 2
        lo, hi = (s, hi) if p - kappa + expm1(s * log(p)) / s < 0 else (lo, s)
    return 1 + hi


# Tracker, independent samples from G[theta_n]
def compute_tracker_constants(G: Array, Q: Array) -> dict[str, float]:
    """Return the sampling variance V, the target variance c0 and the jump intensity J."""
    pi, d2 = compute_stationary_pmf(Q), ((G[:, None] - G) ** 2).sum(-1)
    return {"V": pi @ (G * (1 - G)).sum(1), "c0": pi @ d2 @ pi / 2, "J": pi @ (Q * d2).sum(1)}


def compute_lag_error(X: Array, Q: Array, eps: float, rho: float) -> float:
    """Return <X, (I - A)(I - (1 - eps) A)^-1 X>_pi for A = I + rho Q, without forming A."""
    pi = compute_stationary_pmf(Q)
    X = X - pi @ X
    shift = -Q.diagonal().min() * pi  # removes the null direction of Q
    Z = np.linalg.solve(eps * np.eye(len(Q)) + rho * (shift - (1 - eps) * Q), X)
    return float(-rho * pi @ (X * (Q @ Z)).sum(1))


def compute_ewma_mse(G: Array, Q: Array, eps: float, rho: float) -> float:
    """Return an EWMA's steady-state E|x_n - G[theta_n]|^2."""
    return (eps * compute_tracker_constants(G, Q)["V"] + 2 * compute_lag_error(G, Q, eps, rho)) / (
        2 - eps
    )


def compute_ewma_mse_at(
    G: Array, Q: Array, eps: float, rho: float, pi0: Array, x0: Array, n: int
) -> float:
    """Return an EWMA's E|x_n - G[theta_n]|^2 after exactly n updates."""
    A, a, d = np.eye(len(Q)) + rho * Q, 1 - eps, G[:, None] - G
    mean_jump = np.einsum("ij,ijk->ik", A, d)
    noise_term = eps**2 * (G * (1 - G)).sum(1) + np.einsum("ij,ijk->i", A, d**2)
    pi, bias, mse = pi0, pi0[:, None] * (x0 - G), pi0 @ ((x0 - G) ** 2).sum(1)
    for _ in range(n):
        mse = a * a * mse + 2 * a * (bias * mean_jump).sum() + pi @ noise_term
        bias = a * A.T @ bias + np.einsum("i,ij,ijk->jk", pi, A, d)
        pi = pi @ A
    return float(mse)


def find_best_step_size(G: Array, Q: Array, rho: float) -> dict[str, float]:
    """Minimise the EWMA's steady-state MSE over 1e-12 <= eps <= 1, by grid refinement."""
    lo, hi = 1e-12, 1.0
    for _ in range(12):
        grid = np.geomspace(lo, hi, 41)
        k = int(np.argmin([compute_ewma_mse(G, Q, e, rho) for e in grid]))
        lo, hi = grid[max(k - 1, 0)], grid[min(k + 1, 40)]
    return {"eps": lo, "mse": compute_ewma_mse(G, Q, lo, rho)}


def compute_window_mse(G: Array, Q: Array, W: int, rho: float) -> float:
    """Return the steady-state MSE of the mean of samples n-W .. n-1 against G[theta_n]."""
    pi, d2 = compute_stationary_pmf(Q), ((G[:, None] - G) ** 2).sum(-1)
    Ak, lag = np.eye(len(Q)), 0.0
    for k in range(1, W + 1):
        Ak = Ak + rho * Ak @ Q
        lag += k * pi @ (Ak * d2).sum(1)
    return compute_tracker_constants(G, Q)["V"] / W + lag / W**2


# Tracker, dependent samples
def _make_joint_kernel(A: Array, M: Array) -> Array:
    """Return the kernel on (theta, z): z moves by M[theta], then theta moves by A."""
    size = M.shape[0] * M.shape[1]
    return np.einsum("ij,ikl->ikjl", A, M).reshape(size, size)


def compute_markov_mse(B: Array, A: Array, eps: float) -> float:
    """Return the steady-state MSE for samples y_{n+1} ~ B[theta_n][y_n].

    The target is the stationary pmf of B[theta_n].
    """
    (m, K, _), T = B.shape, _make_joint_kernel(A, B)
    pmf = compute_stationary_pmf(T)[:, None]
    Y, X = np.tile(np.eye(K), (m, 1)), np.repeat([compute_stationary_pmf(b) for b in B], K, axis=0)
    centre = (pmf * Y).sum(0)
    Y, X = Y - centre, X - centre
    RY, RX = np.split(np.linalg.solve(np.eye(m * K) - (1 - eps) * T, np.c_[Y, T @ X]), 2, axis=1)
    return float((pmf * (eps / (2 - eps) * Y * (2 * RY - Y) - 2 * eps * Y * RX + X * X)).sum())


def make_pair_kernel(N: int, p: float, q: float, cap: int) -> tuple[Array, Array]:
    """Return the fixed-size kernel of a uniform ordered node pair, and each state's two degrees.

    State (a, b, c, e): neighbours of the first node only, of the second only, of both;
    e = 1 if the two are adjacent. Duplications that would give a + b + c > cap leave the
    state as it is, so the kernel is exact for cap >= N - 2.
    """
    cap = min(cap, N - 2)
    states = [s for s in product(*[range(cap + 1)] * 3, range(2)) if sum(s[:3]) <= cap]
    index = {s: i for i, s in enumerate(states)}
    Del, Dup = np.zeros((2, len(states), len(states)))
    n = N - 1

    def enumerate_binomial(k: int) -> list[tuple[int, float]]:
        return [(j, comb(k, j) * p**j * (1 - p) ** (k - j)) for j in range(k + 1)]

    for (a, b, c, e), i in index.items():
        for s, w in [
            ((a - 1, b, c, e), a),
            ((a, b - 1, c, e), b),
            ((a, b, c - 1, e), c),
            ((a, b, c, e), N - 2 - a - b - c),
        ]:
            if w:
                Del[i, index[s]] += w / (N - 2)
        if a + b + c > n - 2:
            continue
        link_both, link_one = 2 * e * p + c * p * p, 1 - e * p + c * p * (1 - p)
        transitions = [
            ((a + 1, b, c, e), link_one + a * p),
            ((a, b + 1, c, e), link_one + b * p),
            ((a, b, c + 1, e), link_both),
            ((a, b, c, e), n - link_both - 2 * link_one - (a + b) * p),
        ]
        for s, w in transitions:  # both nodes are old
            Dup[i, index.get(s, i)] += w * (n - 1) / (n * N)
        for exclusive_count, partner_count, order in [(a, b, 1), (b, a, -1)]:  # one node is new
            transitions = [
                ((x + 1 - e, partner_count + c - y, y + e, z), (n - 1) * wx * wy * wz)
                for (x, wx), (y, wy), (z, wz) in product(
                    enumerate_binomial(exclusive_count),
                    enumerate_binomial(c),
                    enumerate_binomial(e),
                )
            ]
            transitions += [
                ((0, partner_count + c + e - y, y, 1), w)
                for y, w in enumerate_binomial(partner_count + c + e)
            ]
            for s, w in transitions:
                Dup[i, index.get(s[:2][::order] + s[2:], i)] += w / (n * N)
    degrees = np.array([(a + c + e, b + c + e) for a, b, c, e in states], dtype=float)
    return (1 - q) * np.eye(len(states)) + q * Del @ Dup, degrees


def compute_live_mse(
    N: int, A: Array, p: Array, q: Array, eps: float, cap: int
) -> dict[str, float]:
    """Return the steady-state MSE on an evolving graph, against g_n and against G[theta_n]."""
    m, pairs = len(A), [make_pair_kernel(N, pp, qq, cap) for pp, qq in zip(p, q, strict=False)]
    T2 = _make_joint_kernel(A, np.array([k for k, _ in pairs]))
    pmf = np.linalg.solve((np.eye(len(T2)) - T2 + 1).T, np.ones(len(T2))).reshape(m, -1)
    first, second = np.eye(N)[pairs[0][1].T.astype(int)]
    H = pmf @ first
    C = (H[:, :, None] * np.eye(N) + (N - 1) * (pmf[:, None] * first.T) @ second) / N
    T = _make_joint_kernel(
        A, np.array([make_fixed_size_kernel(N, pp, qq) for pp, qq in zip(p, q, strict=False)])
    )
    W = eps * np.hstack(list(C)) @ T @ np.linalg.inv(np.eye(m * N) - (1 - eps) * T)
    cross = np.einsum("kik->", W.reshape(N, m, N))
    second_moment = (eps + 2 * (1 - eps) * cross) / (2 - eps)
    U = eps * np.linalg.solve(np.eye(m) - (1 - eps) * A.T, A.T @ H)
    G = np.array([compute_fixed_size_pmf(N, pp) for pp in p])
    return {
        "vs_graph": second_moment - 2 * cross + np.einsum("ikk->", C),
        "vs_regime": second_moment - 2 * (U * G).sum() + H.sum(1) @ (G * G).sum(1),
    }
