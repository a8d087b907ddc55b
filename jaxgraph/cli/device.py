"""`jaxgraph --version` and `jaxgraph check`: version report and known-answer tests."""

import platform
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from hashlib import sha256
from typing import Any

import jax
import numpy as np

import jaxgraph as jg
from jaxgraph.core.streams import UInt64Pair

type CheckResult = tuple[bool, str]
"""Whether a check passed, and a description of what it measured."""

THREEFRY_TEST_VECTORS = [
    (0, 0, 0x6B200159_99BA4EFE),
    (2**64 - 1, 2**64 - 1, 0x1CB996FC_BB002BE7),
    (0x13198A2E_03707344, 0x243F6A88_85A308D3, 0xC4923A9C_483DF7A0),
]
"""Rows of key, counter and output, from the known-answer tests of Random123 (Salmon et al.)."""

REPLICA_COUNT, STEP_COUNT, EXPECTED_DIGEST = 4, 2000, "4a355e2dd977e953"
"""Replica count, step count and expected edge digest for `build_seeded_model` with seed 0."""

_CHAIN = jg.MarkovChain([[-1, 1], [2, -2]], rho=0.01)
_MAX_Z_SCORE = 5
_MAX_RELATIVE_STANDARD_ERROR = 0.006  # a larger one could mask a bias


def format_versions() -> str:
    """Return the jaxgraph, JAX and Python versions and the available devices, on one line."""
    kinds = Counter(device.device_kind for device in jax.devices())
    devices = ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
    software = f"jax {jax.__version__}, Python {platform.python_version()}"
    return f"jaxgraph {jg.__version__} ({software}) on {devices}"


def run_check() -> None:
    """Run known-answer tests on the default device. The exit status is 1 if any fails."""
    print(format_versions(), flush=True)
    failure_count = 0
    for name, evaluate_check in _CHECKS.items():
        passed, evidence = evaluate_check()
        failure_count += not passed
        print(f"{'ok' if passed else 'FAILED':8}{name}: {evidence}", flush=True)
    if failure_count:
        hint = "try another JAX version, or the CPU with JAX_PLATFORMS=cpu"
        sys.exit(
            f"{failure_count} of {len(_CHECKS)} checks failed, so results on this device are "
            f"unreliable: {hint}."
        )


def build_seeded_model() -> jg.DuplicationDeletion:
    """Return a model that exercises regime switches, growth, deletion and high degrees."""
    chain = jg.MarkovChain([[-1, 1], [1, -1]], rho=0.01, initial=0)
    return jg.DuplicationDeletion(p=[0.3, 0.7], q=[0.4, 0.1], r=[0.1, 0.3], nodes=5, chain=chain)


def compute_edge_digest(edge_lists: Iterable[Any]) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of the concatenated edge lists."""
    return sha256(np.concatenate([*edge_lists], dtype="<i4").tobytes()).hexdigest()[:16]


def _check_random_bits() -> CheckResult:
    draws = [
        jax.jit(UInt64Pair.fold_in)(UInt64Pair.from_int(key), UInt64Pair.from_int(counter))
        for key, counter, _ in THREEFRY_TEST_VECTORS
    ]
    match_count = sum(
        draw == UInt64Pair.from_int(row[2])
        for draw, row in zip(draws, THREEFRY_TEST_VECTORS, strict=True)
    )
    evidence = (
        f"{match_count} of {len(THREEFRY_TEST_VECTORS)} published Threefry test vectors match"
    )
    return match_count == len(THREEFRY_TEST_VECTORS), evidence


def _check_kernels() -> CheckResult:
    from jaxgraph.compiler.backends import check_kernels  # loads LLVM

    try:
        return True, f"known-answer tests pass with {check_kernels()}"
    except Exception as error:
        return False, str(error)


def _check_seeded_graphs() -> CheckResult:
    graphs = jg.evolve(
        build_seeded_model(), steps=STEP_COUNT, replicas=REPLICA_COUNT, progress=False
    )
    actual = compute_edge_digest(graph.edges for graph in graphs)
    return actual == EXPECTED_DIGEST, f"edge digest {actual}, expected {EXPECTED_DIGEST}"


def _check_graph_mse() -> CheckResult:
    model = jg.DuplicationDeletion(p=[0.1, 0.6], q=0.3, nodes=6, chain=_CHAIN)
    return _compare_with_exact_mse(model, jg.EWMA(0.1))


def _check_lms_mse() -> CheckResult:
    return _compare_with_exact_mse(
        jg.Regression([[1, 0], [0, 1]], _CHAIN, noise_variance=1), jg.LMS(0.1)
    )


def _compare_with_exact_mse(source: Any, tracker: Any) -> CheckResult:
    """Check that the simulated MSE is precise and matches the exact MSE at three step sizes."""
    over = {"step_size": [0.03, 0.1, 0.2]}
    study = jg.sweep(source, tracker, over, replicas=256, steps=10_000, every=10, progress=False)
    z_score = np.max(abs(study.mse.values - study.mse_exact.values) / study.mse_se.values)
    relative_error = np.max(study.mse_se.values / study.mse_exact.values)
    evidence = f"within {z_score:.1f} standard errors of exact, each at most {relative_error:.2%}"
    return bool(z_score < _MAX_Z_SCORE and relative_error < _MAX_RELATIVE_STANDARD_ERROR), evidence


_CHECKS: dict[str, Callable[[], CheckResult]] = {
    "Random bits": _check_random_bits,
    "Kernels": _check_kernels,
    "Seeded graphs": _check_seeded_graphs,
    "EWMA on a live graph": _check_graph_mse,
    "LMS on a regression": _check_lms_mse,
}
