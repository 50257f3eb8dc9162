"""MAP estimation of a Gaussian process's hyperparameters: maximising the marginal likelihood times a prior.

`log_params` holds their logarithms: a length scale per input, then the Matern, linear and noise variances.
"""

import numpy as np
from scipy.optimize import minimize

from ...runtime.models.gp import Kernel, compute_matern
from ...runtime.records import Array
from .likelihoods import Evidence, compute_gaussian_evidence, compute_laplace_evidence

# Distances grow with the square root of the input count, so the prior length scale is multiplied by it.
PRIOR_LENGTH = 2.0
SHARED_LENGTH_VARIANCE = 2.0  # the prior variance of the mean log length scale
# The prior variance of log length scales across inputs. It shrinks above REFERENCE_INPUT_COUNT inputs:
# otherwise a few out of hundreds would appear relevant by chance.
LENGTH_VARIANCE, REFERENCE_INPUT_COUNT = 0.7, 12
SELECTIVE_VARIANCE = 1.5  # used instead if few inputs are expected to be relevant
LOG_VARIANCE_MEANS = {False: (0.0, -2.0, -2.5), True: (1.5, 0.0, 0.0)}  # keyed by `is_classifier`
LOG_VARIANCE_VARIANCES = np.array([4.0, 4.0, 9.0])
SEARCH_RADIUS, MIN_NOISE = 7.0, 1e-7


class Objective:
    def __init__(self, x: Array, y: Array, is_classifier: bool, is_selective: bool = False) -> None:
        self.x, self.y, self.is_classifier = x, y, is_classifier
        self.linear_kernel, self.latent = x @ x.T / x.shape[1], np.zeros_like(y)
        self.length_variance = (
            SELECTIVE_VARIANCE if is_selective else LENGTH_VARIANCE * min(1.0, REFERENCE_INPUT_COUNT / x.shape[1])
        )
        lengths = np.full(x.shape[1], np.log(PRIOR_LENGTH * np.sqrt(x.shape[1])))
        self.prior_mean = np.append(lengths, LOG_VARIANCE_MEANS[is_classifier])

    def __call__(self, log_params: Array) -> tuple[float, Array]:
        (loss, gradient) = self.compute_likelihood_loss(log_params)
        (penalty, prior_gradient) = self.compute_prior_loss(log_params)
        return loss + penalty, gradient + prior_gradient

    def compute_likelihood_loss(self, log_params: Array) -> tuple[float, Array]:
        u, (smooth, linear, noise) = self.x / np.exp(log_params[:-3]), np.exp(log_params[-3:])
        correlation, slope = compute_matern(u, u)
        loss, _, sensitivity = self.compute_evidence(correlation, log_params, with_gradient=True)
        assert sensitivity is not None
        slope *= sensitivity
        # The sum over pairs of slope * (u - u')^2, for every input at once.
        length_gradient = smooth * (slope.sum(axis=1) @ np.square(u) - (u * (slope @ u)).sum(axis=0))
        noise_gradient = 0.0 if self.is_classifier else noise * sensitivity.trace()
        variance_gradient = [
            smooth * np.vdot(sensitivity, correlation),
            linear * np.vdot(sensitivity, self.linear_kernel),
            noise_gradient,
        ]
        return loss, np.append(length_gradient, np.array(variance_gradient) / 2)

    def compute_prior_loss(self, log_params: Array) -> tuple[float, Array]:
        lengths, variances = np.split(log_params - self.prior_mean, [-3])
        mean_length = lengths.mean()
        length_gradient = (lengths - mean_length) / self.length_variance + mean_length / SHARED_LENGTH_VARIANCE / len(
            lengths
        )
        gradient = np.append(length_gradient, variances / LOG_VARIANCE_VARIANCES)
        return float(gradient @ (log_params - self.prior_mean) / 2), gradient

    def compute_evidence(self, correlation: Array, log_params: Array, with_gradient: bool) -> Evidence:
        smooth, linear, noise = np.exp(log_params[-3:])
        covariance = smooth * correlation
        covariance += linear * self.linear_kernel
        covariance += 1
        if self.is_classifier:
            return compute_laplace_evidence(covariance, self.y, self.latent, with_gradient)
        return compute_gaussian_evidence(covariance, noise, self.y, with_gradient)

    def find_mode(self, max_steps: int) -> Array:
        bounds = np.column_stack([self.prior_mean - SEARCH_RADIUS, self.prior_mean + SEARCH_RADIUS])
        bounds[-1, 0] = np.log(MIN_NOISE)
        options = {"maxiter": max_steps, "maxfun": 2 * max_steps, "ftol": 1e-5}
        return minimize(self, self.prior_mean, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x


def fit_gaussian_process(
    x: Array, y: Array, is_classifier: bool, tuning_indices: Array, max_steps: int, is_selective: bool
) -> tuple[Kernel, Array]:
    """Return the kernel tuned on the rows at `tuning_indices`, and the dual coefficients of all rows."""
    log_params = Objective(x[tuning_indices], y[tuning_indices], is_classifier, is_selective).find_mode(max_steps)
    kernel = Kernel(np.exp(log_params[:-3]), float(np.exp(log_params[-3])), float(np.exp(log_params[-2])))
    u = x / kernel.length_scales
    return kernel, Objective(x, y, is_classifier).compute_evidence(
        compute_matern(u, u)[0], log_params, with_gradient=False
    ).dual
