"""Dense float64 reference implementations for stochastic approximation."""

import numpy as np
from oracle import Array, compute_chain_covariance, compute_lag_error, compute_stationary_pmf


def compute_approximation_covariances(
    H: Array, F: Array, S: Array, T: Array, t: float
) -> dict[str, Array]:
    """Return the small-step covariances for a fast regime chain with kernel T.

    At the root of the averaged ODE, H is its Jacobian (stable and diagonalisable), and F[i] and
    S[i] are the mean and covariance of the update direction in regime i.
    "window" is Cov(mean of t / mu iterates) * t / mu.
    """
    eye, Hi = np.eye(len(H)), np.linalg.inv(H)
    Sigma = np.tensordot(compute_stationary_pmf(T), S, 1) + F.T @ compute_chain_covariance(T) @ F
    C = np.linalg.solve(np.kron(H, eye) + np.kron(eye, H), -Sigma.ravel()).reshape(H.shape)
    w, v = np.linalg.eig(H * t)
    Phi = t * (v * ((np.expm1(w) - w) / w**2) @ np.linalg.inv(v)).real
    return {
        "noise": Sigma,
        "stationary": C,
        "polyak": Hi @ Sigma @ Hi.T,
        "window": Phi @ C + C @ Phi.T,
    }


def compute_lms_covariances(
    w: Array, R: Array, sigma2: float, T: Array, t: float
) -> dict[str, Array]:
    """Return the small-step covariances of LMS with N(0, R) inputs and true weights w[regime]."""
    d = w - compute_stationary_pmf(T) @ w
    S = np.array([(sigma2 + x @ R @ x) * R + np.outer(R @ x, R @ x) for x in d])
    return compute_approximation_covariances(-R, d @ R, S, T, t)


def compute_lms_mse(
    w: Array, R: Array, sigma2: float, Q: Array, mu: float, rho: float
) -> dict[str, float]:
    """Return the steady-state E|e|^2 and E[e'Re], for e = x_n - w[theta_n] under I + rho Q."""
    lam, U = np.linalg.eigh(R)
    a = 1 - mu * lam
    if a.min() <= 0 or (eta := (mu * lam / (2 * a)).sum()) >= 1:
        return {"msd": float("inf"), "emse": float("inf")}
    lag = np.array([compute_lag_error(w @ U[:, [k]], Q, mu * lam[k], rho) for k in range(len(R))])
    emse = (eta * sigma2 + (lam * lag / a).sum()) / (1 - eta)
    return {"msd": ((mu * (sigma2 + emse) / 2 + lag) / a).sum(), "emse": emse}
