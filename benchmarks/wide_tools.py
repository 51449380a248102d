"""The tools, models and estimators of the wide table."""

import tempfile
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np

from . import steps
from .harness import repeated
from .problems import STANDARD, Problem
from .wide_ops import library, magnitude


def _derivative(name, is_peer, is_large):
    (m, tensor), n = library(is_peer), 200 if is_large else 5
    rng = np.random.default_rng(0)
    w, x = tensor(rng.normal(size=(n, n)) / n), tensor(rng.normal(size=n), requires_grad=True)

    def f(x):
        return m.tanh(w @ x) if name == "jacobian" else m.tanh(w @ x).sum()

    if name == "gradcheck":  # each raises if it finds a fault
        return repeated(m.autograd.gradcheck if is_peer else m.gradcheck, f, x, summary=_nothing)
    if is_peer:
        function = partial(getattr(m.autograd.functional, name), f, vectorize=True)
        return repeated(function, x.detach(), summary=magnitude)
    return repeated(getattr(m, name)(f), x.detach(), summary=lambda d: magnitude(tensor(d)))


def _nothing(result):
    return 0.0


def _seeing(name, is_peer, is_large):
    if is_peer:
        return None
    import tinygrad_edu as tg

    problem = Problem((64,) * (30 if is_large else 3), "tanh", "mse", 32, "SGD", "float64")
    _, step, x, y = steps.our_step(problem)
    tool = {
        "draw": lambda loss: tg.draw(loss).pipe(format="svg"),
        "explain": lambda loss: str(tg.explain(loss)),
        "diagnose": tg.diagnose,
    }[name]
    return repeated(tool, step(x, y), summary=_nothing)


@cache
def _folder():
    return tempfile.TemporaryDirectory()


def _checkpoint(name, is_peer, is_large):
    (m, tensor), path = library(is_peer), Path(_folder().name, "checkpoint")
    weights = STANDARD[-1 if is_large else 3].parameters()
    state = {str(number): tensor(weight) for number, weight in enumerate(weights)}
    m.save(state, path)
    if name == "save":
        return repeated(m.save, state, path, summary=_nothing)
    return repeated(m.load, path, summary=lambda state: float(state["1"].sum()))


def _samples(is_large):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 50) if is_large else (400, 2))
    return x, x[:, 0] + x[:, 1] + 0.3 * rng.normal(size=len(x))


def _timed_method(model, method, x, y):
    """Contenders that fit in different ways must still reach about the same score."""
    score = model.fit(x, y).score(x, y)
    arguments = (x, y) if method == "fit" else (x,)
    return repeated(getattr(model, method), *arguments, summary=lambda _: score)


def _logistic(method, is_peer, is_large):
    if is_peer:
        from sklearn.linear_model import LogisticRegression
    else:
        from tinygrad_edu.models import LogisticRegression
    x, y = _samples(is_large)
    return _timed_method(LogisticRegression(), method, x, y > 0)


def _estimator(kind, method, is_peer, is_large):
    x, y = _samples(is_large)
    if is_peer:
        from sklearn import exceptions, neural_network

        warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
        options = {"learning_rate_init": 0.01, "max_iter": 5, "batch_size": 64, "random_state": 0}
        model = getattr(neural_network, f"MLP{kind}")(**options)
    else:
        from tinygrad_edu import estimators

        model = getattr(estimators, kind)(lr=0.01, epochs=5, batch_size=64, random_state=0)
    return _timed_method(model, method, x, y > 0 if kind == "Classifier" else y)


def _network(is_peer, is_large):
    problem = STANDARD[2 if is_large else 1]
    if is_peer:
        job = steps.torch_job(problem, fused=True)
    else:
        import tinygrad_edu as tg

        network = tg.models.NeuralNetwork(*problem.widths, 0.1, tg.sigmoid)
        network.wi_h, network.wh_o = problem.parameters()
        job = repeated(network.train, *problem.data())
    job(200)  # the first steps are recorded, and looked at closely for dead units
    return job


_FITTED = {
    "LogisticRegression": _logistic,
    **{kind: partial(_estimator, kind) for kind in ("Classifier", "Regressor")},
}
_METHODS = {
    f"{kind}.{method}": partial(make, method)
    for kind, make in _FITTED.items()
    for method in ("fit", "predict")
}
TOLERANCES = dict.fromkeys(_METHODS, 0.1)
ENTRIES = {
    **{name: partial(_derivative, name) for name in ("jacobian", "hessian", "gradcheck")},
    **{name: partial(_seeing, name) for name in ("draw", "explain", "diagnose")},
    **{name: partial(_checkpoint, name) for name in ("save", "load")},
    "NeuralNetwork.train": _network,
    **_METHODS,
}
