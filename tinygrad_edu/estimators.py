"""Any module as a scikit-learn estimator, for pipelines, cross-validation and searches."""

import copy
import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from . import nn, ops, optim, randomness
from .compiler import JittedIfPossible
from .core import Array, Data, using, value_of
from .data import progress
from .extras import import_extra
from .fitting import DivergenceError, refuse_missing, undone_on_error
from .tensors import Tensor

import_extra("sklearn", "sklearn")

# ruff: noqa: E402
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state, check_scalar, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["Classifier", "Regressor", "mlp"]

_BLOCK = 2**20  # about this many input numbers are copied, or made dense, at a time


def mlp(
    n_features: int, n_outputs: int, hidden_layer_sizes: int | Sequence[int] = (100,)
) -> nn.Module:
    """The default module: linear layers with ReLU between them."""
    sizes = [n_features, *np.atleast_1d(hidden_layer_sizes).tolist(), n_outputs]
    layers = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(sizes)]
    return nn.Sequential(*[*itertools.chain(*layers)][:-1])


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        module: Any = None,
        *,
        module_params: dict[str, Any] | None = None,
        optimizer: Callable[..., optim.Optimizer] = optim.Adam,
        lr: float = 0.01,
        weight_decay: float | None = None,
        epochs: int | None = None,
        batch_size: int = 64,
        standardize: bool = True,
        random_state: Any = None,
    ) -> None:
        self.module = module
        self.module_params = module_params
        self.optimizer = optimizer
        self.lr = lr
        self.weight_decay = weight_decay
        self.epochs = epochs
        self.batch_size = batch_size
        self.standardize = standardize
        self.random_state = random_state

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """As in scikit-learn. With `deep`, each of `module_params` is a `module__<name>` too."""
        options = self.module_params if deep and isinstance(self.module_params, dict) else {}
        return {**super().get_params(deep), **{f"module__{k}": v for k, v in options.items()}}

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. `module__width=8` sets one entry of `module_params`."""
        ours = [name for name in params if name.startswith("module__")]
        options = {name.removeprefix("module__"): params.pop(name) for name in ours}
        super().set_params(**params)
        if options:
            self.module_params = {**(self.module_params or {}), **options}
        return self

    @undone_on_error
    def fit(self, X: Data, y: Data) -> Self:
        """Train a new module. After an error, the estimator is as it was."""
        with randomness.private_stream(self._seed()), using(recording=True):
            self._fit(X, y)
        return self

    def _seed(self) -> int:
        if self.random_state is None:  # one draw, so that `manual_seed` decides
            return int(randomness.generator().integers(2**63))
        return int(check_random_state(self.random_state).randint(2**63, dtype=np.int64))

    def _fit(self, X: Any, y: Any) -> None:
        check_scalar(self.batch_size, "batch_size", Integral, min_val=1)
        check_scalar(self.lr, "lr", Real, min_val=0, include_boundaries="neither")
        if self.epochs is not None:
            check_scalar(self.epochs, "epochs", Integral, min_val=1)
        if not callable(self.optimizer):
            raise TypeError(f"optimizer must be a class such as optim.Adam: {self.optimizer!r:.60}")
        if y is not None and not sparse.issparse(y):
            refuse_missing("y", y)
        X, targets, self.n_outputs_ = self._prepared(X, y)
        self.scaler_ = _scaler_for(X) if self.standardize else None
        self.module_ = self._new_module(X.dtype)
        self._check_module(X[:2])
        sample = np.linspace(0, len(targets) - 1, min(len(targets), 512), dtype=int)
        untrained = self._loss(Tensor(self._forward(X[sample])), targets[sample]).item()
        self.loss_curve_ = self._train(X, targets)
        self.n_iter_ = len(self.loss_curve_)
        self.module_.eval().zero_grad()
        self._check_learned(X[sample], targets[sample], untrained)

    def _check_learned(self, X: Array, targets: Array, untrained: float) -> None:
        """A loss can run away and stay finite, or come back with every unit dead."""
        trained = self._loss(Tensor(self._forward(X)), targets).item()
        guess = np.tile(self._best_guess(targets), (len(targets), 1))
        guessing = self._loss(Tensor(guess), targets).item()
        start, peak = max(untrained, guessing), max(*self.loss_curve_, trained)
        if not trained <= 2 * start or (peak > 10 * start and trained > 0.9 * guessing):
            raise self._diverged(
                f"the loss rose from {untrained:.3g} to {peak:.3g} and ended at {trained:.3g}, "
                f"where a constant guess has {guessing:.3g}"
            )

    def _diverged(self, facts: str) -> DivergenceError:
        scaling = "" if self.standardize else ", or set standardize=True"
        return DivergenceError(f"training diverged: {facts}: lower lr from {self.lr}{scaling}")

    def _prepared(self, X: Any, y: Any) -> tuple[Array, Array, int]:
        """The checked inputs, the targets as the loss takes them, and the number of outputs."""
        raise NotImplementedError

    @staticmethod
    def _loss(output: Tensor, target: Array) -> Tensor:
        raise NotImplementedError

    def _best_guess(self, targets: Array) -> Array:
        """The outputs with the lowest loss, for a module that cannot see its inputs."""
        raise NotImplementedError

    def _validated(self, *data: Data, **options: Any) -> Any:
        if isinstance(data[0], np.ma.MaskedArray):  # scikit-learn finds the other kinds of gap
            refuse_missing("X", data[0])
        floats = [np.float64, np.float32]
        return validate_data(self, *data, accept_sparse="csr", dtype=floats, **options)

    def _new_module(self, dtype: Any) -> nn.Module:
        sizes, options = (self.n_features_in_, self.n_outputs_), self.module_params or {}
        if self.module is None:
            return mlp(*sizes, **options).astype(dtype)
        if isinstance(self.module, nn.Module):
            if options:
                raise ValueError(f"module_params {options} need a factory, but found a module")
            return copy.deepcopy(self.module)
        if not callable(self.module):
            raise TypeError(
                f"module must be a function (n_features, n_outputs) -> Module: {self.module!r:.60}"
            )
        module = self.module(*sizes if _takes_sizes(self.module, options) else (), **options)
        if not isinstance(module, nn.Module):
            raise TypeError(f"module must return an nn.Module, but returned {module!r:.60}")
        return module

    def _check_module(self, X: Array) -> None:
        output = self.module_.eval()(Tensor(self._inputs(X)))
        expected = (X.shape[0], self.n_outputs_)
        if output.shape != expected and (*output.shape, 1) != expected:
            raise ValueError(
                f"for inputs of shape {X.shape} the module must return shape {expected}, one "
                f"column for each class or target, but returned shape {output.shape}"
            )
        last = getattr(output, "op", None)
        squashing = [f(Tensor([0.0], requires_grad=True)).op for f in (ops.softmax, ops.sigmoid)]
        if isinstance(self, Classifier) and last in squashing:
            raise ValueError(
                f"the module ends in {last}, but the classifier expects raw scores and applies "
                "softmax itself: remove that layer"
            )

    def _train(self, X: Array, targets: Array) -> list[float]:
        model, loss_of, rows = self.module_.train(), self._loss, len(targets)
        batch_size = min(self.batch_size, rows)
        steps = math.ceil(rows / batch_size)
        epochs = self.epochs or min(max(math.ceil(2000 / steps), 20), 200)
        decay = _default_decay(*X.shape) if self.weight_decay is None else self.weight_decay
        optimizer = self.optimizer(model.parameters(), lr=self.lr, weight_decay=decay)
        schedule = optim.CosineAnnealingLR(optimizer, epochs)

        @JittedIfPossible
        def step(x: Array, y: Array) -> Tensor:
            optimizer.zero_grad()
            loss = loss_of(model(Tensor(x)), y)
            loss.backward()
            optimizer.step()
            return loss

        dense = None if sparse.issparse(X) else self._inputs(X)
        curve = []
        for epoch in progress(range(epochs), type(self).__name__):
            losses = []
            for block in _shuffled_blocks(rows, steps, batch_size, X.shape[1]):
                xs = self._inputs(X[block.ravel()]) if dense is None else dense[block]
                losses.append(value_of(step.scan(xs.reshape(*block.shape, -1), targets[block])))
            curve.append(float(np.concatenate(losses).mean()))
            if not math.isfinite(curve[-1]):
                raise self._diverged(f"the loss became {curve[-1]} in epoch {epoch + 1}")
            schedule.step()
        return curve

    def _inputs(self, X: Array) -> Array:
        """Rows of `X` as the module takes them: dense, standardized and in its dtype."""
        X = _dense(X)
        if self.scaler_ is not None:
            X = X - self.scaler_.mean_
            X /= self.scaler_.scale_
        return np.ascontiguousarray(X, next((p.dtype for p in self.module_.parameters()), None))

    def _outputs(self, X: Data) -> Array:
        check_is_fitted(self)
        return self._forward(self._validated(X, reset=False))

    def _forward(self, X: Array) -> Array:
        parts = gen_batches(X.shape[0], max(1, min(1024, _BLOCK // X.shape[1])))
        with using(recording=False):
            outputs = [value_of(self.module_(Tensor(self._inputs(X[part])))) for part in parts]
        return np.concatenate(outputs).reshape(X.shape[0], self.n_outputs_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Trains `module(n_features, n_classes)`, which returns raw scores, on the cross-entropy.

    docs/scikit-learn.md lists the parameters.

    >>> Classifier(random_state=0).fit([[1], [2], [8], [9]], ["a", "a", "b", "b"]).predict([[7]])
    array(['b'], dtype='<U1')
    """

    @staticmethod
    def _loss(output: Tensor, target: Array) -> Tensor:
        return nn.cross_entropy(output, target)

    def _best_guess(self, targets: Array) -> Array:
        counts = np.bincount(targets, minlength=self.n_outputs_)
        return np.asarray(np.log(counts + 1e-9))

    def _prepared(self, X: Any, y: Any) -> tuple[Array, Array, int]:
        X, y = self._validated(X, y)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only 1 class, {y[0]}, but a classifier needs two or more")
        return X, labels, len(self.classes_)

    def predict(self, X: Data) -> Array:
        best = self._outputs(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: Data) -> Array:
        """A row for each sample, and a column for each of `classes_`."""
        return ops.softmax(self._outputs(X), axis=1)

    def predict_log_proba(self, X: Data) -> Array:
        return ops.log_softmax(self._outputs(X), axis=1)


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Trains `module(n_features, n_targets)` on the squared error.

    docs/scikit-learn.md lists the parameters.
    """

    @staticmethod
    def _loss(output: Tensor, target: Array) -> Tensor:
        return nn.mse_loss(output if output.ndim == 2 else output.reshape(-1, 1), target)

    def _best_guess(self, targets: Array) -> Array:
        return np.asarray(targets.mean(axis=0))

    def _prepared(self, X: Any, y: Any) -> tuple[Array, Array, int]:
        X, y = self._validated(X, y, multi_output=True, y_numeric=True)
        self._target_shape = y.shape[1:]
        y = _dense(y).astype(np.float64).reshape(X.shape[0], -1)
        scaler = self.target_scaler_ = _scaler_for(y) if self.standardize else None
        return X, (y - scaler.mean_) / scaler.scale_ if scaler else y, y.shape[1]

    def predict(self, X: Data) -> Array:
        outputs, scaler = self._outputs(X), self.target_scaler_
        outputs = outputs * scaler.scale_ + scaler.mean_ if scaler else outputs
        return outputs.reshape(-1, *self._target_shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _default_decay(rows: int, features: int) -> float:
    """More features give more ways to fit noise, and more rows give fewer."""
    return min(0.1 * features**2, 5) / rows


def _dense(array: Array) -> Array:
    return array if isinstance(array, np.ndarray) else array.toarray()


def _scaler_for(columns: Array) -> Any:
    # Without centring it takes sparse data too, and it still finds `mean_`.
    return StandardScaler(with_mean=False).fit(columns)


def _takes_sizes(factory: Callable[..., Any], options: dict[str, Any]) -> bool:
    """`Net(n_in, n_out)` does. `Net()` and `Net(width=8, depth=2)` know the sizes themselves."""
    signature = inspect.signature(factory)
    try:
        signature.bind(**options)
    except TypeError:
        return True
    parameters = signature.parameters.values()
    return any(p.name == "n_features" or p.kind is p.VAR_POSITIONAL for p in parameters)


def _shuffled_blocks(rows: int, steps: int, batch_size: int, features: int) -> Iterator[Array]:
    """One epoch's row numbers, as blocks of shape (batches, batch_size).

    The last batch is filled up from the first: a tiny one would give a noisy step.
    """
    order = np.resize(randomness.generator().permutation(rows), (steps, batch_size))
    at_once = max(1, _BLOCK // (batch_size * features))
    return (order[start : start + at_once] for start in range(0, steps, at_once))
