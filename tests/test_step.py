"""The short cuts of a training step give what the long way gives, and keep every guard."""

import copy
import pickle

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu.core.backprop import has_nan
from tinygrad_edu.ops import shortcuts


def test_ops_are_pickled_and_copied_by_name():
    for op in tg.registered_ops().values():
        assert pickle.loads(pickle.dumps(op)) is op
        assert copy.deepcopy([op])[0] is op
    assert pickle.loads(pickle.dumps(tg.less))(tg.Tensor([1, 3]), 2).tolist() == [True, False]
    model = tg.nn.Sequential(tg.nn.Linear(2, 1), tg.sigmoid)
    assert pickle.loads(pickle.dumps(model))([1.0, 2.0]).item() == model([1.0, 2.0]).item()


def test_a_pickle_says_which_op_is_missing_and_a_replaced_op_stays_itself():
    first = tg.register_op("pickled_one", lambda x: 2 * x, lambda grad, output, x: 2 * grad)
    with pytest.raises(LookupError, match=r"pickled_two.*register_op"):
        pickle.loads(pickle.dumps(first).replace(b"pickled_one", b"pickled_two"))
    tg.register_op("pickled_one", lambda x: 3 * x, lambda grad, output, x: 3 * grad)
    assert copy.deepcopy(first)(1.0) == 2


def test_index_arithmetic_stays_in_integers():
    flat = tg.Tensor([7, -7, 2])
    assert tg.Tensor(np.arange(9).reshape(3, 3))[flat // 3, flat % 3].tolist() == [7, 2, 2]
    assert (15 // flat).tolist() == [2, -3, 7]
    assert (np.array([15, 15, 15]) % flat).tolist() == [1, -6, 1]
    same = flat
    flat //= 2
    flat %= 3
    assert same.tolist() == [0, 2, 1]
    assert same.dtype == np.int64


def test_the_remainder_has_a_derivative_and_the_quotient_is_flat():
    x, y = tg.Tensor([7.5, -7.5], requires_grad=True), tg.Tensor(2.0, requires_grad=True)
    (x % y + x // y).sum().backward()
    assert x.grad.tolist() == [1, 1]
    assert y.grad.item() == -(3 - 4)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (5,), (4, 3), (2, 3, 4), (3000, 3)])
@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("keepdims", [False, True])
def test_total_is_a_sum(shape, axis, keepdims):
    x = np.random.default_rng(0).random(shape)
    found = shortcuts.total(x, axis, keepdims)
    np.testing.assert_allclose(found, x.sum(axis, keepdims=keepdims), rtol=1e-12, strict=True)


def test_a_long_outer_product():
    column, row, buffer = np.arange(40.0)[:, None], np.arange(600.0)[None], np.getbufsize()
    np.testing.assert_array_equal(tg.matmul(column, row), column @ row, strict=True)
    assert np.getbufsize() == buffer
    with pytest.raises(ValueError, match="matmul on shapes"):
        tg.matmul(np.ones((40, 600)), row)


@pytest.mark.parametrize("rows", [(), (0,), (1,), (5,), (5000,), (2, 2)])
@pytest.mark.parametrize("bias", [np.ones(2, "f"), np.array([0.1, 0.2]), np.ones((1, 1), "f")])
def test_linear_adds_any_bias(rows, bias):
    x, weight = np.ones((*rows, 3), "f"), np.ones((2, 3), "f")
    np.testing.assert_array_equal(tg.linear(x, weight, bias), x @ weight.T + bias, strict=True)


@pytest.mark.parametrize("dtype", ["i1", "i8", "u1", "f8"])
@pytest.mark.parametrize("classes", [3, 300])
def test_cross_entropy_checks_labels_and_allows_masked_classes(dtype, classes):
    scores = np.random.default_rng(0).normal(size=(2, classes))
    scores[:, 1] = -np.inf
    expected = np.log(np.exp(scores).sum(1)) - scores[[0, 1], [2, 0]]
    assert tg.cross_entropy(scores, np.array([2, 0], dtype)) == pytest.approx(expected.mean())
    assert tg.cross_entropy(scores, np.array([2, 1], dtype)) == np.inf
    for label in (-1, classes):
        with pytest.raises(ValueError, match=f"the label {label}"):
            tg.cross_entropy(scores, np.array([0, label]))


@pytest.mark.parametrize("target", [np.nan, -0.1, 1.1])
def test_a_target_out_of_range_is_refused(target):
    with pytest.raises(ValueError, match="from 0 to 1"):
        tg.binary_cross_entropy_with_logits(np.zeros(3), np.array([0, target, 1]))


def test_has_nan_in_any_layout():
    x = np.full((3, 4), np.inf)
    assert not has_nan(x.T)
    assert not has_nan(x[:0])
    x[2, 1] = np.nan
    assert all(map(has_nan, [x, x.T, x[::-1, 1::2], x[2, 1], tg.Tensor(x)]))


def test_an_optimizer_sees_writes_between_its_steps():
    w, b = tg.Tensor([1.0, 2.0], requires_grad=True), tg.Tensor(3.0, requires_grad=True)
    optimizer = tg.optim.Adam([w, b], lr=0.5)

    def step():
        optimizer.zero_grad()
        (w.sum() + b).backward()
        optimizer.step()

    step()
    before = w.numpy()
    with tg.no_grad():
        w[0] = 10
    step()
    b.assign(20.0)
    step()
    assert [*w.tolist(), b.item()] == pytest.approx([9, 0.5, 19.5])
    assert before == pytest.approx([0.5, 1.5])


def test_a_data_frame_never_drops_the_graph_of_a_product():
    pd = pytest.importorskip("pandas")
    frame, w = pd.DataFrame(np.ones((3, 2))), tg.Tensor([1.0, 2.0], requires_grad=True)
    for data in (frame, frame.iloc[0]):
        with pytest.raises(TypeError, match=r"tg\.matmul"):
            data @ w
    tg.matmul(frame, w).sum().backward()
    assert w.grad.tolist() == [3, 3]
    assert (frame @ w.detach()).tolist() == [3, 3, 3]


@pytest.mark.parametrize("converted", [[0], [1], [0, 1]])
def test_adam_keeps_its_moments_when_layers_change_dtype(converted):
    def trained(converted):
        tg.manual_seed(0)
        model = tg.nn.Sequential(tg.nn.Linear(2, 3), tg.nn.Linear(3, 1))
        optimizer = tg.optim.Adam(model.parameters(), lr=0.1)
        for step in range(6):
            for index in converted if step == 3 else []:
                model[index].astype(np.float32)
            optimizer.zero_grad()
            model([[1.0, 2.0]]).square().sum().backward()
            optimizer.step()
        return model

    for index, (found, expected) in enumerate(zip(trained(converted), trained([]), strict=True)):
        assert found.weight.dtype == (np.float32 if index in converted else np.float64)
        np.testing.assert_allclose(found.weight.numpy(), expected.weight.numpy(), atol=1e-5)


def test_a_loss_can_be_rounded():
    assert round(tg.Tensor(0.12345, requires_grad=True), 3) == 0.123


def test_cross_entropy_says_what_to_do_when_the_classes_are_last():
    with pytest.raises(ValueError, match=r"reshape to \(-1, 3\) and \(-1,\)"):
        tg.cross_entropy(np.zeros((2, 5, 3)), np.zeros((2, 5), int))
