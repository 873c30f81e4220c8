"""Fits a network whose score cannot fall as evidence grows, which scikit-learn does not offer.

A free network does anything at all beyond its data, and real receivers go beyond any data. With
every weight of the right sign it is a sum of linear rules, each of which only adds evidence.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

BATCH_ROWS = 512
EPOCHS, FREE_EPOCHS, MIN_STEPS = 40, 16, 600
RATE = 0.05
DECAY = 1e-5
# Attacks are pushed this far past the line, in log-odds, since the threshold will lie beyond it.
MARGIN = 4.0


def fit_monotone(
    network: Any,
    x: NDArray[np.float64],
    attack: NDArray[np.bool_],
    weight: NDArray[np.float64],
    senses: list[int] | None,
    decay: float = DECAY,
    free_epochs: int = FREE_EPOCHS,
) -> None:
    """Fits an MLPClassifier to standardised rows by Adam, putting the signs right at each step.

    With no `senses` it is free, which takes fewer epochs, and far less time than its own fit.
    """
    rng = np.random.default_rng(network.random_state)
    widths = [x.shape[1], *network.hidden_layer_sizes, 1]
    shapes = [*pairwise(widths), *((width,) for width in widths[1:])]
    ends = np.cumsum([np.prod(shape) for shape in shapes])
    values, mean, square = rng.normal(0, 0.3, ends[-1]), np.zeros(ends[-1]), np.zeros(ends[-1])
    parts = [p.reshape(s) for p, s in zip(np.split(values, ends[:-1]), shapes, strict=True)]
    layers, biases = parts[: len(widths) - 1], parts[len(widths) - 1 :]
    signs = np.zeros(ends[-1])
    if senses:
        signs[: ends[len(layers) - 1]] = 1
        signs[: ends[0]] = np.repeat(senses, widths[1])
    epochs, margin = (EPOCHS, MARGIN) if senses else (free_epochs, 0.0)
    values[values * signs < 0] *= -1

    x, weight = np.ascontiguousarray(x), weight / weight.mean() / BATCH_ROWS
    steps = max(epochs * len(x) // BATCH_ROWS, MIN_STEPS)
    for step in range(1, steps + 1):
        rows = rng.integers(len(x), size=BATCH_ROWS)
        seen, labels = [x.take(rows, axis=0)], attack[rows]
        for layer, bias in zip(layers[:-1], biases[:-1], strict=True):
            sums = seen[-1] @ layer
            sums += bias
            seen.append(np.maximum(sums, 0, out=sums))
        scores = (seen[-1] @ layers[-1] + biases[-1])[:, 0] - margin * labels
        error = ((expit(scores) - labels) * weight[rows])[:, None]
        by_layer, by_bias = [], []
        for layer, given in zip(layers[::-1], seen[::-1], strict=True):
            by_layer.append((given.T @ error + decay * layer).ravel())
            by_bias.append(error.sum(axis=0))
            if layer is not layers[0]:
                error = np.dot(error, layer.T)  # Unlike `@`, it is quick for one column too.
                error *= given > 0
        slope = np.concatenate(by_layer[::-1] + by_bias[::-1])
        mean += 0.1 * (slope - mean)
        square += 0.001 * (slope**2 - square)
        size = np.sqrt(square / (1 - 0.999**step)) + 1e-9
        values -= RATE * (1 - step / steps) * mean / size
        values[values * signs < 0] = 0

    network.set_params(batch_size=2).partial_fit(x[:2], [False, True], classes=[False, True])
    network.coefs_, network.intercepts_ = layers, biases
