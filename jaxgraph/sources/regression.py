"""Noisy outputs of a linear system whose weights switch."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, override

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgraph.core.complex_numbers import (
    compute_squared_magnitude,
    count_parts,
    has_complex_dtype,
    split_parts,
)
from jaxgraph.core.component import component, set_frozen_fields
from jaxgraph.core.precision import is_traced
from jaxgraph.core.types import ArrayField, OptionalArrayField, ResultArray, as_field_default
from jaxgraph.core.validation import (
    raise_value_error,
    validate_condition,
    validate_covariance,
    validate_finite_array,
    validate_nonnegative,
)
from jaxgraph.regimes import Regimes, validate_regimes
from jaxgraph.sources.process import Process, ProcessSpec
from jaxgraph.sources.regression_process import AutoregressiveSignal, RegressionProcess
from jaxgraph.sources.source import Source

_MIN_NOISE_VARIANCE = 1e-30  # in a likelihood, which would otherwise have no density


@component
class Regression(Source):
    """Pairs `(inputs, output)`, where `output = inputs @ weights[regime] + noise`.

    The inputs and the noise are independent Gaussians with zero mean. The target is the weights,
    so `mse` is the mean squared deviation. A sweep also reports `excess_mse`, the mean of
    `d @ R @ conj(d)`, where `d = estimate - target` and R is the covariance matrix of the inputs.

    If `weights` or `covariance` has a complex dtype, the inputs and the noise are circular complex
    Gaussians. The output conjugates neither factor, and R is the mean of
    `outer(inputs, conj(inputs))`, as in `np.cov`. A variance is a mean squared magnitude.

    Args:
        weights: One vector for each regime, or a single vector.
        chain: The regime process, a `MarkovChain` or a `Schedule`. None means one regime.
        covariance: The covariance of the inputs: a matrix, its diagonal, or a scalar variance.
        noise_variance: The variance of the noise.
        correlation: If given, the inputs are a tapped delay line, newest first, of an AR(1) signal
            with this real lag-1 autocorrelation. Otherwise they are independent over time.

    >>> Regression([1, -1], covariance=2, correlation=0.5).input_covariance.tolist()
    [[2.0, 1.0], [1.0, 2.0]]
    """

    weights: ArrayField
    chain: Regimes | None = None
    _: KW_ONLY
    covariance: ArrayField = as_field_default(1.0)
    noise_variance: ArrayField = as_field_default(0.01)
    correlation: OptionalArrayField = as_field_default(None)

    metrics: ClassVar[tuple[str, ...]] = ("excess_mse",)

    def __post_init__(self) -> None:
        weights = validate_finite_array("weights", self.weights, [1, 2], allow_complex=True)
        covariance = validate_finite_array("covariance", self.covariance, allow_complex=True)
        weights = weights.astype(complex) if has_complex_dtype(covariance) else weights
        set_frozen_fields(
            self,
            weights=weights.reshape(-1, weights.shape[-1]),
            covariance=covariance,
            noise_variance=validate_nonnegative("noise_variance", self.noise_variance, [0]),
        )
        validate_regimes(self.chain, weights=self.weights)
        validate_covariance("covariance", self.covariance, weights.shape[-1])
        if self.correlation is not None:
            problem = "conflicts with `correlation`: pass a scalar, the signal's variance"
            validate_condition(self.covariance.ndim == 0, "covariance", self.covariance, problem)
            correlation = validate_finite_array("correlation", self.correlation, [0])
            problem = "makes the AR(1) signal non-stationary: pass a value between -1 and 1"
            is_stationary = abs(correlation) < 1
            correlation = validate_condition(is_stationary, "correlation", correlation, problem)
            set_frozen_fields(self, correlation=correlation)

    @property
    @override
    def optima(self) -> ResultArray:
        return self.weights

    @property
    @override
    def input_covariance(self) -> ResultArray:
        """The covariance of the inputs, as a matrix. Its dtype is complex if theirs is."""
        taps = np.arange(self.weights.shape[1])
        covariance = self.covariance + 0j if has_complex_dtype(self.weights) else self.covariance
        if self.correlation is not None:
            return covariance * self.correlation ** abs(taps - taps[:, None])
        return covariance if covariance.ndim == 2 else covariance * np.eye(len(taps))

    @property
    @override
    def relaxation_time(self) -> float:
        if self.correlation is None:
            return 0
        return max(self.weights.shape[1], 1 / float(1 - abs(self.correlation)))

    def compute_log_likelihood(self, observation: Any) -> Array:
        """Return each regime's log-density of the output of `observation`, given its inputs."""
        shapes = [*map(jnp.shape, observation)] if isinstance(observation, tuple | list) else None
        if shapes != [self.weights.shape[1:], ()]:
            problem = f"needs pairs of {self.weights.shape[1]} inputs and an output"
            raise_value_error("model", "Regression", f"{problem}: pass one that matches the data")
        if has_complex_dtype(observation) and not has_complex_dtype(self.weights):
            problem = "is real, but the observations are complex: pass complex `weights`"
            raise_value_error("model", "Regression", problem)
        inputs, output = observation
        errors, part_count = output - (self.weights * inputs).sum(1), count_parts(self.weights)
        scale = 2 / part_count * jnp.maximum(self.noise_variance, _MIN_NOISE_VARIANCE)
        return -compute_squared_magnitude(errors) / scale - part_count / 2 * jnp.log(np.pi * scale)

    def compute_regime_distances(self) -> np.ndarray:
        """Return the Bhattacharyya distance between each pair of regimes, or a lower bound."""
        differences = self.weights[:, None] - self.weights
        power = (differences @ self.input_covariance * differences.conj()).sum(-1).real
        ratio = power / (4 * np.maximum(self.noise_variance, _MIN_NOISE_VARIANCE))
        return count_parts(self.weights) / 2 * np.log1p(ratio)

    @override
    def compute_regime_targets(self) -> ResultArray:
        return split_parts(self.weights).reshape(len(self.weights), -1)

    @override
    def estimate_start_ratio(self, start: Any) -> float:
        offset = np.abs(start).max() if isinstance(start, np.ndarray) else 0
        squared_distance = max((abs(self.weights) ** 2).sum(1).max(), offset**2)
        power = squared_distance * self.input_covariance.diagonal().real.max()
        return power / self.noise_variance if self.noise_variance else min(1e30 * power, 1e14)

    @override
    def build_process(self, spec: ProcessSpec) -> Process:
        covariance, correlation = self.input_covariance, self.correlation
        if correlation is None and self.covariance.ndim == 0:
            input_factor = self.covariance**0.5
        else:
            input_factor = (jnp if is_traced(covariance) else np).linalg.cholesky(covariance)
        signal = None
        if correlation is not None:
            innovation_std = (self.covariance * (1 - correlation**2)) ** 0.5
            signal = AutoregressiveSignal(correlation, innovation_std)
        noise_std = self.noise_variance**0.5
        return RegressionProcess(self.weights, input_factor, noise_std, signal, len(covariance))
