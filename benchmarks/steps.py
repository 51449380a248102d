"""One training step (zero_grad, forward, backward, update), as each library's users write it.

A contender imports its library only when it is called, which is in its own process.
"""

import os
from functools import cache, partial
from itertools import pairwise, product

import numpy as np

from .harness import repeated
from .problems import RATES

LAYERS = {
    "sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "ReLU", "leaky_relu": "LeakyReLU",
    "silu": "SiLU", "gelu": "GELU", "softplus": "Softplus", "elu": "ELU",
}  # fmt: skip


# tinygrad_edu and PyTorch: modules and optimizers, with the same names


def _model(problem, nn, dtype, tensor):
    layers = []
    for inputs, outputs in pairwise(problem.widths):
        layers += [getattr(nn, LAYERS[problem.activation])()] if layers else []
        layers += [nn.Linear(inputs, outputs, bias=problem.bias, dtype=dtype)]
    model = nn.Sequential(*layers, *[nn.Sigmoid()] * (problem.loss == "half_sse"))
    weights = map(tensor, problem.parameters())
    model.load_state_dict(dict(zip(model.state_dict(), weights, strict=True)))
    return model


def _loss_function(problem, functional):
    return {
        "mse": functional.mse_loss,
        "bce": functional.binary_cross_entropy_with_logits,
        "cross_entropy": functional.cross_entropy,
        "half_sse": lambda output, y: 0.5 * functional.mse_loss(output, y, reduction="sum"),
    }[problem.loss]


def training_step(model, loss_function, optimizer):
    def step(x, y):
        optimizer.zero_grad()
        loss = loss_function(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def item(loss):
    return loss.item()


def our_step(problem):
    """The model, its step and a batch."""
    import tinygrad_edu as tg

    model = _model(problem, tg.nn, problem.dtype, tg.Tensor)
    optimizer = getattr(tg.optim, problem.optimizer)(model.parameters(), RATES[problem.optimizer])
    step = training_step(model, _loss_function(problem, tg.nn), optimizer)
    return model, step, *map(tg.Tensor, problem.data())


def eager(problem):
    _, step, x, y = our_step(problem)
    return [repeated(step, x, y)]


def jit(problem, backend):
    import tinygrad_edu as tg

    _, step, x, y = our_step(problem)
    return [repeated(tg.jit(step, backend=backend), x, y)]


def repeat(problem):
    import tinygrad_edu as tg

    _, step, x, y = our_step(problem)
    step = tg.jit(step, backend="native")
    return [lambda n: step.repeat(n, x, y)[-1].item()]


def _torch_parts(problem, **options):
    import torch

    model = _model(problem, torch.nn, getattr(torch, problem.dtype), torch.from_numpy)
    rate = RATES[problem.optimizer]
    optimizer = getattr(torch.optim, problem.optimizer)(model.parameters(), rate, **options)
    return model, _loss_function(problem, torch.nn.functional), optimizer


def with_torch_threads(threads, job):
    import torch

    def run(n):
        torch.set_num_threads(threads)
        return job(n)

    return run


@cache
def torch_thread_counts():
    """One thread, and PyTorch's own choice."""
    import torch

    return sorted({1, torch.get_num_threads()})


def torch_job(problem, fused):
    import torch

    step = training_step(*_torch_parts(problem, fused=fused))
    return repeated(step, *map(torch.from_numpy, problem.data()), summary=item)


def pytorch(problem):
    fusing = [True] if problem.optimizer == "Adam" else [True, False]
    return [
        with_torch_threads(threads, torch_job(problem, fused))
        for fused, threads in product(fusing, torch_thread_counts())
    ]


def torch_compile(problem):
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # a pool of compilers would outlast its turn
    import torch

    torch.compiler.reset()
    return [with_torch_threads(n, _torch_compiled_job(problem)) for n in torch_thread_counts()]


def _torch_compiled_job(problem):
    import torch

    model, loss_function, optimizer = _torch_parts(problem, fused=True)
    # The forward and backward passes are compiled. The fused update is one kernel already.
    loss = torch.compile(lambda x, y: loss_function(model(x), y), dynamic=False)
    step = training_step(lambda x: x, loss, optimizer)
    return repeated(step, *map(torch.from_numpy, problem.data()), summary=item)


# autograd and JAX: pure functions of a state


def _pure_step(problem, xp, functions, value_and_grad):
    """The step as `state, x, y -> state, loss`, and the first state."""
    rate, stride = RATES[problem.optimizer], 1 + problem.bias

    def loss_of(parameters, x, y):
        for start in range(0, len(parameters), stride):
            x = functions[problem.activation](x) if start else x
            x = xp.dot(x, parameters[start])
            x = x + parameters[start + 1] if problem.bias else x
        if problem.loss == "cross_entropy":
            return -xp.sum(functions["log_softmax"](x) * y) / problem.batch
        if problem.loss == "bce":
            return xp.mean(functions["softplus"](x) - x * y)
        if problem.loss == "half_sse":
            return 0.5 * xp.sum((functions["sigmoid"](x) - y) ** 2)
        return xp.mean((x - y) ** 2)

    loss_and_gradients = value_and_grad(loss_of)

    def sgd(parameters, x, y):
        loss, grads = loss_and_gradients(parameters, x, y)
        return [p - rate * g for p, g in zip(parameters, grads, strict=True)], loss

    parameters = [p.T.copy() for p in problem.parameters()]
    if problem.optimizer == "SGD":
        return sgd, parameters
    return adam_step(loss_and_gradients, xp, rate, parameters)


def adam_step(loss_and_gradients, xp, rate, parameters):
    def adam(state, x, y):
        parameters, means, squares, count = state
        loss, grads = loss_and_gradients(parameters, x, y)
        count = count + 1
        means = [0.9 * m + 0.1 * g for m, g in zip(means, grads, strict=True)]
        squares = [0.999 * s + 0.001 * (g * g) for s, g in zip(squares, grads, strict=True)]
        size, correction = rate / (1 - 0.9**count), (1 - 0.999**count) ** -0.5
        parameters = [
            p - size * m / (xp.sqrt(s) * correction + 1e-8)
            for p, m, s in zip(parameters, means, squares, strict=True)
        ]
        return (parameters, means, squares, count), loss

    means, squares = ([np.zeros_like(p) for p in parameters] for _ in range(2))
    return adam, (parameters, means, squares, 0.0)


def _dense_data(problem):
    x, y = problem.data()
    return x, np.eye(problem.widths[-1], dtype=x.dtype)[y] if y.dtype.kind == "i" else y


def threaded(step, state, x, y):
    def job(n):
        nonlocal state
        for _ in range(n):
            state, loss = step(state, x, y)
        return float(loss)

    return job


def hips_autograd(problem):
    import autograd
    import autograd.numpy as xp
    from autograd.scipy.special import erf, expit, logsumexp

    functions = {
        "sigmoid": expit,
        "tanh": xp.tanh,
        "relu": lambda x: x * (x > 0),
        "leaky_relu": lambda x: xp.maximum(x, 0.01 * x),
        "silu": lambda x: x * expit(x),
        "gelu": lambda x: 0.5 * x * (1 + erf(x * 0.5**0.5)),
        "softplus": lambda x: xp.logaddexp(0, x),
        "elu": lambda x: x * (x > 0) + xp.expm1(x * (x <= 0)),
        "log_softmax": lambda x: x - logsumexp(x, axis=1, keepdims=True),
    }

    def value_and_grad(function):
        differentiated = autograd.value_and_grad(function)

        def in_own_dtype(*args):  # float64 gradients would turn a float32 model into a slower one
            loss, grads = differentiated(*args)
            return loss, [grad.astype(problem.dtype, copy=False) for grad in grads]

        return in_own_dtype

    return [threaded(*_pure_step(problem, xp, functions, value_and_grad), *_dense_data(problem))]


def _jax_parts(problem):
    import jax

    jax.config.update("jax_enable_x64", problem.dtype == "float64")
    functions = {name: getattr(jax.nn, name) for name in [*LAYERS, "log_softmax"]}
    functions["gelu"] = partial(jax.nn.gelu, approximate=False)
    step, state = _pure_step(problem, jax.numpy, functions, jax.value_and_grad)
    return step, *jax.tree.map(jax.numpy.array, (state, *_dense_data(problem)))


def jax_jit(problem):
    import jax

    step, state, x, y = _jax_parts(problem)
    return [threaded(jax.jit(step, donate_argnums=0), state, x, y)]


def lax_scan(problem):
    import jax

    step, state, x, y = _jax_parts(problem)

    @partial(jax.jit, donate_argnums=0, static_argnums=3)
    def loop(state, x, y, n):
        return jax.lax.scan(lambda state, _: step(state, x, y), state, length=n)

    def job(n):
        nonlocal state
        state, losses = loop(state, x, y, n)
        return float(np.asarray(losses)[-1])

    return [job]


EAGER = {"eager": eager, "pytorch": pytorch, "autograd": hips_autograd}
COMPILED = {
    "eager": eager,
    "jit-numpy": partial(jit, backend="numpy"),
    "jit-native": partial(jit, backend="native"),
    "repeat": repeat,
    "jax.jit": jax_jit,
    "lax.scan": lax_scan,
    "torch.compile": torch_compile,
}
