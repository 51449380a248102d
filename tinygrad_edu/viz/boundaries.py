"""`plot_decision_boundary`: what a classifier predicts all over the plane."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import Array, no_grad
from ..nn.module import Module, evaluating
from ..tensors import Tensor
from .axes import as_typed, color, marker, new_axes
from .colors import INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS_A_SIDE = 200


def plot_decision_boundary(
    model: Any, X: Any, y: Any = None, ax: Axes | None = None, *, threshold: float | None = None
) -> Axes:
    """Shade the plane by the class that `model` predicts, and scatter the data over it.

    `model` has `predict` or `query`, or is a Module or a function. Of several outputs the
    largest wins. A single one is compared with `threshold`, by default 0.5 if it stays between
    0 and 1 (a probability), and otherwise 0 (a logit).
    """
    points = np.asarray(X, float)
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise ValueError(
            f"plot_decision_boundary expected X of shape (samples, 2), but found {points.shape}: "
            "a plane has room for two features"
        )
    if not np.isfinite(points).all():
        raise ValueError(f"X has {(~np.isfinite(points)).sum()} values that are NaN or infinite")
    labels = None if y is None else _labels(y, len(points))
    margin = np.where(np.ptp(points, axis=0) > 0, 0.12 * np.ptp(points, axis=0), 1)
    sides = np.linspace(points.min(axis=0) - margin, points.max(axis=0) + margin, _POINTS_A_SIDE)
    xs, ys = np.meshgrid(*sides.T)
    grid = np.column_stack([xs.ravel(), ys.ravel()])
    known = [] if labels is None else np.unique(labels).tolist()
    classes, scores = _class_scores(model, grid, X, known, threshold)

    ax = new_axes(size=(5, 4)) if ax is None else ax
    order = known + [name for name in classes if name not in known]
    for column, name in enumerate(classes):
        others = np.delete(scores, column, axis=1).max(axis=1, initial=-1e30)
        lead = (scores[:, column] - others).reshape(xs.shape)
        if lead.max() > 0:
            ax.contourf(xs, ys, lead, [0, np.inf], colors=[color(order.index(name))], alpha=0.2)
            if lead.min() < 0:
                ax.contour(xs, ys, lead, [0], colors=INK, linewidths=1)
    if labels is None:
        ax.scatter(points[:, 0], points[:, 1], s=14, color=INK)
    for count, name in enumerate(known):
        style: Any = {"color": color(count), "marker": marker(count), "edgecolors": "white"}
        size = 80 if len(points) < 20 else 28
        across, up = points[labels == name].T
        ax.scatter(across, up, s=size, linewidths=0.5, label=as_typed(name), **style)
    first, second = getattr(X, "columns", ("feature 1", "feature 2"))
    ax.set(xlabel=as_typed(first), ylabel=as_typed(second))
    if known:
        ax.legend(title="class", framealpha=1)
    return ax


def _labels(y: Any, samples: int) -> Array:
    labels = np.asarray(y)
    if labels.ndim not in (1, 2) or len(labels) != samples:
        raise ValueError(f"X has {samples} rows, but y has shape {labels.shape}: one label a row")
    if labels.ndim == 2:
        return labels[:, 0] if labels.shape[1] == 1 else labels.argmax(axis=1)
    return labels


def _class_scores(
    model: Any, grid: Array, X: Any, known: list[Any], threshold: float | None
) -> tuple[list[Any], Array]:
    """The classes, and a column of scores for each: at every point the largest one wins."""
    if hasattr(model, "predict"):
        rows = type(X)(grid, columns=X.columns) if hasattr(X, "iloc") else grid
        if not hasattr(model, "predict_proba"):
            return _as_scores(model.predict(rows))
        outputs = np.asarray(model.predict_proba(rows))
        known = np.asarray(getattr(model, "classes_", known)).tolist()
        if outputs.shape[1:] == (2,) and threshold is not None:
            outputs = outputs[:, 1]
    elif hasattr(model, "query"):
        outputs = np.asarray(model.query(grid)).T
        threshold = 0.5 if threshold is None and min(known, default=0) != -1 else threshold
    elif callable(model):
        # The model gets the kind of tensor that its parameters or the data are.
        tensors = [*(model.parameters() if isinstance(model, Module) else ()), X]
        kind = next((x.result_class for x in tensors if isinstance(x, Tensor)), Tensor)
        with evaluating(model), no_grad():
            outputs = np.asarray(model(kind.constant(grid)))
        if outputs.size == len(grid) and {*np.unique(outputs).tolist()} <= {*known}:
            return _as_scores(outputs)
    else:
        raise TypeError(
            "plot_decision_boundary expected a model with predict or query, a Module or a "
            f"function as its first argument, but found {type(model).__name__}"
        )
    if outputs.shape[:1] != (len(grid),) or outputs.ndim > 2 or np.isnan(outputs).any():
        raise ValueError(
            f"expected a row of outputs for each of {len(grid)} points, but the model gave shape "
            f"{outputs.shape} with {np.isnan(outputs).sum()} NaNs"
        )

    scores = outputs.reshape(len(grid), -1)
    if scores.shape[1] == 1 and outputs.dtype.kind in "iu":  # the labels themselves
        return _as_scores(scores)
    if scores.shape[1] == 1:
        if threshold is None:
            threshold = 0.5 if scores.min() >= 0 and scores.max() <= 1 else 0
        scores = np.column_stack([np.full(len(grid), threshold), scores])
    return known if len(known) == scores.shape[1] else [*range(scores.shape[1])], scores


def _as_scores(labels: Array) -> tuple[list[Any], Array]:
    classes, predicted = np.unique(labels, return_inverse=True)
    return classes.tolist(), np.eye(len(classes))[predicted.ravel()]
