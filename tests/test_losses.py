"""Losses take targets as people hold them, and refuse the ones that are wrong."""

import numpy as np
import pytest
from oracle import assert_same

import tinygrad_edu as tg

SCORES = np.array([[2.0, 0.0, -1.0], [0.5, 0.5, 3.0], [1.0, 2.0, 3.0]])
PAIRED = [tg.mse_loss, tg.binary_cross_entropy, tg.binary_cross_entropy_with_logits]


@pytest.mark.parametrize(
    "labels",
    [
        [0, 2, 1],
        [0.0, 2.0, 1.0],
        [[0], [2], [1]],
        np.array([0, 2, 1], np.uint8),
        tg.Tensor([0, 2, 1]),
        np.eye(3)[[0, 2, 1]],
        np.eye(3, dtype=int)[[0, 2, 1]],
        np.eye(3, dtype=bool)[[0, 2, 1]],
    ],
)
def test_every_spelling_of_the_same_labels(labels):
    expected = np.log(np.exp(SCORES).sum(1)) - [2, 3, 2]
    assert_same(tg.cross_entropy(tg.Tensor(SCORES), labels, reduction="none"), expected)
    loss = tg.cross_entropy(tg.Tensor(SCORES, True, dtype=np.float32), labels)
    assert loss.dtype == np.float32
    assert_same(loss, expected.mean(), 1e-6)


@pytest.mark.parametrize("label", [-1, 3, -100, 0.5, np.nan])
def test_a_bad_label_is_named(label):
    with pytest.raises(ValueError, match=f"label {label}, but with 3 classes"):
        tg.cross_entropy(tg.Tensor(SCORES, True), [0, label, 1])


@pytest.mark.parametrize("loss", [*PAIRED, tg.cross_entropy])
def test_a_column_against_a_flat_vector_is_refused(loss):
    with pytest.raises(ValueError, match=r"\(4, 1\).*\(4,\)"):
        loss(tg.Tensor(np.full((4, 1), 0.5), True), np.ones(4))


@pytest.mark.parametrize("loss", PAIRED)
def test_boolean_and_number_targets(loss):
    x = tg.Tensor([0.2, 0.7], True, dtype=np.float32)
    assert loss(x, [True, False]).dtype == loss(x, np.array([1.0, 0.0])).dtype == np.float32
    assert loss(x, [True, False]).item() == loss(x, [1, 0]).item()
    step = (loss(0.3, 0.6) - loss(0.3, 0.4)) / 0.2  # exact: at most quadratic in the target
    assert_same(tg.grad(lambda target: loss(0.3, target))(0.5), step)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: tg.binary_cross_entropy([2.5], [1]), "2.5.*with_logits"),
        (lambda: tg.binary_cross_entropy_with_logits([0.0, 0.0], [-1, 1]), "found -1"),
        (lambda: tg.mse_loss([1.0], [1.0], "average"), "'average'"),
        (lambda: tg.cross_entropy(SCORES, [0, 1]), r"\(3, 3\).*\(2,\)"),
        (lambda: tg.cross_entropy(SCORES, [0, 1, 2], [1, 2]), "3 class weights"),
        (lambda: tg.cross_entropy(SCORES, [0, 1, 2], label_smoothing=2), "from 0 to 1"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_certain_mistake_has_a_finite_loss():
    p = tg.Tensor([0.0, 1.0, 0.0, 1.0], requires_grad=True)
    losses = tg.binary_cross_entropy(p, [1, 0, 0, 1], reduction="none")
    losses.sum().backward()
    assert losses.tolist() == [100, 100, 0, 0]
    assert np.isfinite(p.grad).all()
