"""Reference NumPy implementation of Levenberg-Marquardt for one network with one hidden layer.

The tests compare the batched trainer with it, and speed.py times it.
"""

import numpy as np


def unpack_weights(weights, input_count, hidden_size):
    return weights[: hidden_size * (input_count + 1)].reshape(hidden_size, input_count + 1), weights[
        hidden_size * (input_count + 1) :
    ]


def append_ones(values):
    return np.column_stack([values, np.ones(len(values), values.dtype)])


def compute_forward_pass(weights, x, hidden_size):
    hidden_weights, output_weights = unpack_weights(weights, x.shape[1], hidden_size)
    activations = np.tanh(x @ hidden_weights[:, :-1].T + hidden_weights[:, -1])
    return activations, activations @ output_weights[:-1] + output_weights[-1]


def compute_jacobian(weights, x, hidden_size):
    activations, _ = compute_forward_pass(weights, x, hidden_size)
    derivatives = (1 - activations**2) * unpack_weights(weights, x.shape[1], hidden_size)[1][:-1]
    return np.column_stack(
        [(derivatives[:, :, None] * append_ones(x)[:, None]).reshape(len(x), -1), append_ones(activations)]
    )


def train_network(weights, x, y, x_val, y_val, hidden_size, decay=0.0):
    """Return the weights with the lowest validation MSE, and their epoch."""

    def compute_mse(candidate, inputs, targets):
        return np.mean((targets - compute_forward_pass(candidate, inputs, hidden_size)[1]) ** 2)

    def compute_loss(candidate):
        return compute_mse(candidate, x, y) + decay * (candidate @ candidate) / len(x)

    mu, identity = 1.0, np.eye(len(weights), dtype=x.dtype)
    best, best_epoch, best_error = weights, 0, compute_mse(weights, x_val, y_val)
    for epoch in range(1, 1001):
        jac, residuals = compute_jacobian(weights, x, hidden_size), y - compute_forward_pass(weights, x, hidden_size)[1]
        gram, descent, loss = jac.T @ jac, jac.T @ residuals - decay * weights, compute_loss(weights)
        while mu <= 1e10:
            candidate = weights + np.linalg.solve(gram + (decay + len(x) * mu) * identity, descent)
            if compute_loss(candidate) < loss:
                weights, mu = candidate, mu * 0.4
                break
            mu *= 2.5
        if (val_error := compute_mse(weights, x_val, y_val)) < best_error:
            best, best_epoch, best_error = weights, epoch, val_error
        if epoch - best_epoch >= 6 or mu > 1e10:
            break
    return best, best_epoch
