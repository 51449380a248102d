"""The models of `networks` as pure functions. Their weights come in PyTorch's order and shapes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .networks import RATE, initial_weights
from .steps import adam_step, threaded


def _linear(inputs, outputs):
    return [(outputs, inputs), (outputs,)]


def _norm(width):
    return [(width,), (width,)]


def _dense(x, weights):
    rows = x.reshape(-1, x.shape[-1])  # XLA is quicker on a plain matrix
    return (rows @ next(weights) + next(weights)).reshape(*x.shape[:-1], -1)


def _normalised(x, weights, axis):
    mean, variance = x.mean(axis, keepdims=True), x.var(axis, keepdims=True)
    return (x - mean) * lax.rsqrt(variance + 1e-5) * next(weights) + next(weights)


def cnn(channels, side, first, second, size, hidden, classes):
    def forward(weights, x):
        x = x.transpose(0, 2, 3, 1)  # XLA's own layout has the channels last
        for _ in range(2):
            layout = "NHWC", "HWIO", "NHWC"
            x = lax.conv_general_dilated(x, next(weights), (1, 1), "SAME", None, None, layout)
            batch, height, width, _ = x.shape
            # Its gradient is quicker than that of `reduce_window`.
            x = x.reshape(batch, height // 2, 2, width // 2, 2, -1).max((2, 4))
            x = jax.nn.relu(x + next(weights))
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        return _dense(jax.nn.relu(_dense(x, weights)), weights)

    shapes = [(first, channels, size, size), (first,), (second, first, size, size), (second,)]
    return forward, shapes + _linear(second * (side // 4) ** 2, hidden) + _linear(hidden, classes)


def transformer(length, width, heads, depth, classes):
    def forward(weights, tokens):
        x = next(weights).T[tokens] + next(weights).T
        future = np.triu(np.full((length, length), -np.inf, np.float32), 1)
        for _ in range(depth):
            projected = _dense(_normalised(x, weights, -1), weights)
            query, key, value = projected.reshape(-1, length, 3, heads, width // heads).transpose(
                2, 0, 3, 1, 4
            )
            attention = jax.nn.softmax(query * (width // heads) ** -0.5 @ key.mT + future)
            x += _dense((attention @ value).swapaxes(1, 2).reshape(x.shape), weights)
            x += _dense(jax.nn.relu(_dense(_normalised(x, weights, -1), weights)), weights)
        return _dense(_normalised(x, weights, -1), weights).reshape(-1, classes)

    block = _norm(width) + _linear(width, 3 * width) + _linear(width, width)
    block += _norm(width) + _linear(width, 4 * width) + _linear(4 * width, width)
    head = _norm(width) + _linear(width, classes)
    return forward, [(classes, width), (length, width), *block * depth, *head]


def lstm(length, inputs, hidden, classes):
    def forward(weights, x):
        w, u, bias = next(weights), next(weights), next(weights) + next(weights)

        def step(state, driven):
            h, c = state
            i, f, g, o = jnp.split(driven + h @ u, 4, 1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        start = jnp.zeros((len(x), hidden))
        (h, _), _ = lax.scan(step, (start, start), x.swapaxes(0, 1) @ w + bias)
        return _dense(h, weights)

    gates = 4 * hidden
    return forward, [
        (gates, inputs),
        (gates, hidden),
        (gates,),
        (gates,),
        *_linear(hidden, classes),
    ]


def mlp(context, width, hidden, classes):
    """It keeps no running statistics, which spares it a little work."""

    def forward(weights, tokens):
        x = next(weights).T[tokens].reshape(len(tokens), -1) @ next(weights)
        return _dense(jnp.tanh(_normalised(x, weights, 0)), weights)

    shapes = [(classes, width), (hidden, context * width), *_norm(hidden)]
    return forward, shapes + _linear(hidden, classes)


def job(network):
    kinds = {"cnn": cnn, "transformer": transformer, "lstm": lstm, "mlp": mlp}
    forward, shapes = kinds[network.kind](*network.sizes)

    def loss_of(weights, x, y):
        log_p = jax.nn.log_softmax(forward(iter(weights), x))
        return -jnp.take_along_axis(log_p, y[:, None], 1).mean()

    weights = [w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for w in initial_weights(shapes)]
    step, state = adam_step(jax.value_and_grad(loss_of), jnp, RATE, weights)
    given = jax.tree.map(jnp.array, (state, *network.data()))
    return threaded(jax.jit(step, donate_argnums=0), *given)
