"""Every registered op: to second order, in float32, and on generated shapes."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes
from op_table import (
    CASE_IDS,
    CASES,
    ELEMENTWISE,
    OF_MATRICES,
    OP_TABLE,
    REDUCTIONS,
    invertible,
    probability,
)
from oracle import assert_same, check_derivatives, gradients, variables

import tinygrad_edu as tg
from tinygrad_edu.core import Observer

pytestmark = pytest.mark.filterwarnings("error")
every_case = pytest.mark.parametrize("name, case", CASES, ids=CASE_IDS)
any_shape = shapes.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)
filled_shape = shapes.array_shapes(min_dims=1, max_dims=4, max_side=3)


def test_every_registered_op_has_an_entry():
    assert {name for name, cases in OP_TABLE.items() if cases} == set(tg.registered_ops())


def test_the_oracle_notices_a_wrong_first_or_second_derivative():
    rng = np.random.default_rng(0)
    wrong = tg.register_op("wrong", np.sin, lambda grad, output, x: grad * np.cos(x) * 1.001)
    frozen = tg.register_op("frozen", np.sin, lambda grad, output, x: grad * np.cos(np.array(x)))
    check_derivatives(frozen, [np.ones(3)], rng, order=1)
    for op in wrong, frozen:
        with pytest.raises(AssertionError):
            check_derivatives(op, [np.ones(3)], rng)


@every_case
def test_to_second_order(name, case):
    rng = np.random.default_rng(0)
    check_derivatives(case.function, case.inputs(rng), rng)


@every_case
def test_the_case_runs_its_op_and_leaves_its_inputs_alone(name, case):
    arrays, ran = case.inputs(np.random.default_rng(1)), set()
    inputs = variables(arrays)

    class Listener(Observer):
        def evaluate(self, op, values, options):
            ran.add(op.name)
            return super().evaluate(op, values, options)

    with Listener():
        output = case.function(*inputs)
    output.sum().backward()
    assert name in ran
    plain = case.function(*arrays)
    assert isinstance(plain, np.ndarray | np.generic)
    assert_same(output, plain)
    for tensor, array in zip(inputs, case.inputs(np.random.default_rng(1)), strict=True):
        assert_same(tensor, array, 0, 0)


@every_case
@pytest.mark.parametrize("create_graph", [False, True])
def test_float32_stays_float32(name, case, create_graph):
    arrays = case.inputs(np.random.default_rng(2))
    inputs = variables(arrays, np.float32)
    output = case.function(*inputs)
    output.sum().backward(create_graph=create_graph)
    assert output.dtype == np.float32
    for tensor, expected in zip(inputs, gradients(case.function, *arrays), strict=True):
        assert tensor.grad.dtype == np.float32
        assert_same(tensor.grad, expected, 1e-4, 1e-5)


@pytest.mark.parametrize("name, case", [entry for entry in CASES if len(entry[1].makers) > 1])
def test_any_one_input_may_be_the_only_tensor(name, case):
    arrays = case.inputs(np.random.default_rng(3))
    for position, expected in enumerate(gradients(case.function, *arrays)):
        for plain in arrays, [array.tolist() for array in arrays]:
            inputs = list(plain)
            inputs[position] = tensor = tg.Tensor(arrays[position], requires_grad=True)
            case.function(*inputs).sum().backward()
            assert_same(tensor.grad, expected)


@every_case
def test_a_zero_gradient_stays_zero_whatever_the_inputs(name, case):
    for poison in np.nan, np.inf, 0.0:
        inputs = variables(np.full_like(a, poison) for a in case.inputs(np.random.default_rng(4)))
        try:
            with np.errstate(all="ignore"):
                output = case.function(*inputs)
        except ValueError:  # a singular matrix, or not a probability
            assert name in OF_MATRICES or "cross_entropy" in name
            continue
        output.backward(np.zeros(output.shape))
        for tensor in inputs:
            assert_same(tensor.grad, np.zeros(tensor.shape))


@pytest.mark.parametrize("name", ELEMENTWISE)
@given(data=st.data())
def test_elementwise_on_generated_broadcasts(name, data):
    function, *domains = ELEMENTWISE[name]
    drawn = data.draw(
        shapes.mutually_broadcastable_shapes(num_shapes=len(domains), min_side=0, max_side=3)
    )
    rng = np.random.default_rng(5)
    arrays = [make(*shape)(rng) for make, shape in zip(domains, drawn.input_shapes, strict=True)]
    with warnings.catch_warnings(action="ignore", category=tg.BroadcastWarning):
        assert function(*variables(arrays)).shape == drawn.result_shape
        check_derivatives(function, arrays, rng)


@pytest.mark.parametrize("name", [*REDUCTIONS, "softmax", "log_softmax", "var", "std"])
@given(data=st.data(), keepdims=st.booleans())
def test_reductions_on_generated_axes(name, data, keepdims):
    shape = data.draw(any_shape if name in ("sum", "prod", "norm") else filled_shape)
    axis = data.draw(st.none() | shapes.valid_tuple_axes(len(shape)))
    function = REDUCTIONS.get(name) or getattr(tg, name)
    options = {} if "softmax" in name else {"keepdims": keepdims}
    rng = np.random.default_rng(6)
    check_derivatives(lambda x: function(x, axis, **options), [rng.normal(size=shape)], rng)


@given(data=st.data(), shape=filled_shape)
def test_indexing_on_generated_indices(data, shape):
    index = data.draw(
        shapes.basic_indices(shape, allow_newaxis=True)
        | shapes.integer_array_indices(shape, result_shape=any_shape)
        | shapes.arrays(bool, shape[: data.draw(st.integers(1, len(shape)))])
    )
    rng = np.random.default_rng(7)
    array = rng.normal(size=shape)
    assert_same(tg.Tensor(array)[index], array[index])
    check_derivatives(lambda x: x[index], [array], rng)


@given(data=st.data(), shape=filled_shape)
def test_shape_ops_on_generated_shapes(data, shape):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    order = data.draw(st.permutations(range(len(shape))))
    rng = np.random.default_rng(8)
    array = rng.normal(size=shape)
    for function in [
        lambda x: np.transpose(x, order),
        lambda x: np.reshape(x, shape[::-1]),
        lambda x: np.broadcast_to(x, (2, *(2 if n == 1 else n for n in shape))),
        lambda x: np.concatenate([x, x * x], axis),
        lambda x: np.stack([x, x * x], axis),
        lambda x: np.cumsum(x, axis),
        lambda x: np.pad(x, (1, 0)),
    ]:
        assert_same(function(tg.Tensor(array)), function(array))
        check_derivatives(function, [array], rng)


@pytest.mark.parametrize("function", [np.matmul, lambda a, b: np.einsum("...ij,...jk", a, b)])
@given(data=st.data())
def test_products_on_generated_shapes(function, data):
    signature = np.matmul.signature if function is np.matmul else "(n,k),(k,m)->(n,m)"
    drawn = data.draw(
        shapes.mutually_broadcastable_shapes(signature=signature, min_side=0, max_side=3)
    )
    rng = np.random.default_rng(9)
    arrays = [rng.normal(size=shape) for shape in drawn.input_shapes]
    assert_same(function(*variables(arrays)), function(*arrays))
    check_derivatives(function, arrays, rng)


@given(shapes.mutually_broadcastable_shapes(signature="(n,n),(n,k)->(n,k)", max_side=3))
def test_solve_and_linear_on_generated_shapes(drawn):
    rng = np.random.default_rng(10)
    a, b = invertible(*drawn.input_shapes[0])(rng), rng.normal(size=drawn.input_shapes[1])
    check_derivatives(tg.solve, [a, b], rng)
    check_derivatives(tg.linear, [b, rng.normal(size=(2, b.shape[-1])), rng.normal(size=2)], rng)


@pytest.mark.parametrize(
    "loss", [tg.mse_loss, tg.binary_cross_entropy, tg.binary_cross_entropy_with_logits, None]
)
@given(shape=filled_shape, reduction=st.sampled_from(["mean", "sum", "none"]))
def test_losses_on_generated_shapes(loss, shape, reduction):
    if loss is None:
        loss, shape = tg.cross_entropy, (shape[0], 3, *shape[1:])
    rng = np.random.default_rng(11)
    arrays = [probability(*shape)(rng), probability(*shape)(rng)]
    check_derivatives(lambda x, y: loss(x, y, reduction=reduction) / 10, arrays, rng)
