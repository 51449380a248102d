"""What a Tensor promises about values, updates, dtypes, threads, memory and errors."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
from oracle import assert_same, gradients
from scipy import sparse

import tinygrad_edu as tg
from tinygrad_edu import Tensor


def trained():
    """Weights [[1, 2], [3, 4]] whose gradient is twice that."""
    w = Tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True, name="w")
    (w * w).sum().backward()
    return w


# A value that a graph has seen never changes


def test_changing_what_the_forward_pass_was_given():
    source, factor, rows, mask = np.ones(3), np.full(3, 2.0), np.array([0, 0]), np.ones(3, bool)
    listed, constant, positions = [1], Tensor([3.0, 3.0, 3.0]), Tensor([2])
    x = Tensor(source, requires_grad=True)
    parts = [x * x, x * factor, x[rows], x[..., listed], x[positions], x * constant]
    loss = tg.concatenate([*parts, tg.where(mask, x, 0), x[mask]]).sum()
    source[:], factor[:], rows[:], mask[:], listed[0] = 9, 9, 1, False, 0
    constant[0] = positions[0] = 0
    with tg.no_grad():
        x[1] = 7
        x *= 5
    loss.backward()
    assert_same(x.grad, [11, 10, 10])


def test_changing_targets_and_options_after_the_forward_pass():
    labels, targets, shape = np.array([0]), np.array([[1.0, 0.0]]), [2, 1]
    x = Tensor([[0.0, 0.0]], requires_grad=True)
    loss = tg.cross_entropy(x, labels) + tg.mse_loss(x, targets) + x.reshape(shape).sum()
    labels[0], targets[:], shape[0] = 1, 5, 7
    loss.backward()
    assert_same(x.grad, [[-0.5, 1.5]])


def test_arrays_handed_out_are_read_only_and_stay_as_they_were():
    x = Tensor([1.0, 2.0])
    for array in x.numpy(), np.asarray(x), x.data.numpy(), trained().grad.numpy():
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 5
    before = [x.numpy(), x.copy(), x.detach(), x.flatten(), copy.copy(x), Tensor(x)]
    np.array(x)[0] = 8
    x[0] = 9
    assert [earlier.tolist() for earlier in before] == [[1, 2]] * 6


def test_a_higher_derivative_uses_the_values_that_the_graph_saw():
    w = Tensor([1.0, 2.0], requires_grad=True)
    loss = (w**3).sum()
    w.data -= 7
    loss.backward(create_graph=True)
    slope, w.grad = w.grad, None
    slope.sum().backward()
    assert (slope.tolist(), w.grad.tolist()) == ([3, 12], [6, 12])


def test_a_zeroed_gradient_loses_its_graph_too():
    x, slopes = Tensor(2.0, requires_grad=True), []
    y = x**3
    for _ in range(3):  # PyTorch's idiom for higher derivatives
        y.backward(create_graph=True)
        y = x.grad.clone()
        x.grad.data.zero_()
        slopes.append(y.item())
    assert slopes == [12, 12, 6]


def test_an_extra_input_is_not_written_to():
    x, c = Tensor([1.0, 2.0]), Tensor([5.0, 6.0])
    with pytest.raises(TypeError, match="maximum takes 2 input"):
        tg.maximum(x, 0, c)
    assert c.tolist() == [5, 6]


def test_logic_in_place_and_writes_to_rows_in_a_loop():
    alias = mask = Tensor([True, True, False])
    mask &= [True, False, True]
    mask |= [False, False, True]
    mask ^= [True, False, False]
    assert alias.tolist() == [False, False, True]
    w = Tensor(np.eye(2))
    for row in w:
        row -= 1
    assert w.tolist() == [[0, -1], [-1, 0]]


@pytest.mark.parametrize(
    "code",
    [
        "X.dot(w)",
        "(X.T\n  .dot(w + 1)\n  .sum())",
        "sparse.csr_array(X) @ w",
        "np.r_[w, 1]",
        "np.full(3, w[0])",
        "np.vectorize(abs)(w)",
    ],
)
def test_a_conversion_inside_numpy_is_refused(code):
    names = {"np": np, "sparse": sparse, "X": np.eye(2), "w": Tensor([1.0, 2.0], True)}
    with pytest.raises(TypeError, match="would drop the graph"):
        eval(code, names)
    with tg.no_grad():
        assert np.all(eval(code, names) > 0)
    assert eval("X.dot(np.asarray(w)).dot(w.numpy())", names) == 5


@pytest.mark.parametrize("convert", [Tensor, copy.deepcopy, Tensor.tolist])
def test_a_copy_without_the_graph_is_refused_inside_grad(convert):
    with pytest.raises(TypeError, match="plain numbers"):
        tg.grad(lambda x: convert(x) * x)(3.0)


def test_a_rule_for_arrays_only_still_gives_a_jacobian():
    A = np.arange(14.0).reshape(7, 2)
    op = tg.register_op("by_A", lambda x: A @ x, lambda grad, output, x: A.T @ np.asarray(grad))
    assert tg.jacobian(op)(np.ones(2)).tolist() == A.tolist()
    with pytest.raises(TypeError, match="a rule of one of your ops"):
        tg.jvp(op, (np.ones(2),), (np.ones(2),))


@pytest.mark.parametrize(
    "code",
    [
        "np.append(x, 1.0)",
        "np.hstack([x, 1.0])",
        "np.vstack([x, v])",
        "np.column_stack([x, v])",
        "np.outer(x, v)",
        "np.add.outer(x, 1.0)",
        "np.vdot(x, v)",
        "np.einsum('i,i', x, v)",
        "np.tensordot(x, v, 1)",
        "np.linalg.solve([v, v[::-1]], x)",
    ],
)
def test_float32_stays_float32_in_composed_ops(code):
    names = {"np": np, "x": Tensor([1, 2], dtype=np.float32), "v": [1.0, 2.0]}
    assert eval(code, names).dtype == np.float32


def test_edge_values_of_mean_and_matmul():
    assert tg.mean(Tensor(np.full(6, 17 * 10**17))).item() == pytest.approx(1.7e18)
    assert np.isnan(tg.matmul([[np.nan], [1.0]], [[0.0]])[0, 0])


def test_a_probability_keeps_its_place_in_the_graph():
    p = tg.sigmoid(Tensor([0.0], requires_grad=True))
    tg.binary_cross_entropy(p, [1.0]).backward()
    assert p.grad.tolist() == [-2]


def test_a_batch_of_ignored_labels_has_no_gradient():
    scores = Tensor(np.eye(2), requires_grad=True)
    tg.cross_entropy(scores, [-100, -100], ignore_index=-100).backward()
    assert not scores.grad.numpy().any()


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    "write", ["a.grad *= 2", "a.grad[0] = 5", "a.grad.zero_()", "a.grad.data += 1"]
)
def test_gradients_share_nothing(write, create_graph):
    a, b, seed = Tensor([1.0], True), Tensor([1.0], True), np.ones(1)
    total = a + b
    total.backward(seed, create_graph=create_graph)
    seed[0] = 3
    exec(write, {"a": a})
    assert a.grad.item() != 1
    assert b.grad.item() == total.grad.item() == 1


# Updates


@pytest.mark.parametrize(
    "update",
    [
        "with tg.no_grad(): w -= 0.25 * w.grad",
        "with tg.no_grad(): w[:] = w - 0.25 * w.grad",
        "with tg.no_grad(): w[0] /= 2; w[1] *= 0.5",
        "with tg.no_grad(): w @= np.eye(2) / 2",
        "with tg.no_grad(): w[w > 0] /= 2",
        "w.data -= 0.25 * w.grad",
        "w.data -= 0.25 * w.grad.data",
        "w.data -= 0.5 * w",
        "w.data = w.data - 0.25 * w.grad.numpy()",
        "w.data[...] = w.numpy() / 2",
        "w.data[0] /= 2; w.data[1] /= 2",
        "values = w.data; values *= 0.25; values *= 2",
        "w.grad *= 0.25; w.data -= w.grad",
        "w.assign(w / 2)",
        "held = [w]; held[0].data /= 2",
        "with tg.no_grad(): w[0][0] = 0.5; w[0][1] -= 1; w.T[:, 1] /= 2",
        "w[0].assign([0.5, 1]); w[1].data = [1.5, 2]",
        "w[0].data /= 2; w[1].data[:] = [1.5, 2]",
        "for row in w.data: row /= 2",
        "flat = w.data.reshape(-1); flat[:3] /= 2; flat[3] = 2",
    ],
)
def test_update_idioms(update):
    w = trained()
    exec(update, {"w": w, "tg": tg, "np": np})
    assert w.tolist() == [[0.5, 1], [1.5, 2]]
    assert w.requires_grad and w.op is None


@pytest.mark.parametrize(
    "write, message",
    [
        ("w -= 1", "no_grad"),
        ("w[0] = 1", "no_grad"),
        ("row = w[0]; row *= 2", "no_grad"),
        ("w.detach()[0] = 5", "lost"),
        ("w[0].detach().zero_()", "lost"),
        ("w.grad.detach().zero_()", "lost"),
        ("w[0, 1].zero_()", "lost"),
        ("w[0, 1].data -= 1", "lost"),
        ("w.data[0, 1][...] = 1", "lost"),
        ("w.data[[0]][0] = 5", "lost"),
        ("w[[0]].assign([[5, 5]])", "lost"),
        ("w.data.T.reshape(-1)[0] = 5", "lost"),
        ("for number in w.data[0]: number -= 1", "lost"),
        ("w.data.broadcast_to((2, 2, 2))[0] = 1", "read-only"),
        ("h = w * 2; h.data = h.data + 1", "detach"),
        ("c = Tensor([1, 2]); c[0] = w.sum()", "astype"),
        ("w.data = [1, 2]", r"\(2, 2\).*\(2,\)"),
        ("w.grad = [1, 2]", r"\(2, 2\).*\(2,\)"),
        ("w.data += np.ones((3, 2, 2))", r"\(2, 2\) to \(3, 2, 2\)"),
        ("c = Tensor([1, 2]); c[0] = 0.5", "astype"),
    ],
)
@pytest.mark.parametrize("in_function", [False, True])
def test_a_write_that_cannot_be_kept_is_refused(write, message, in_function):
    w = trained()
    code = f"def run(w):\n    {write}\nrun(w)" if in_function else write
    with pytest.raises((RuntimeError, ValueError, TypeError), match=message):
        exec(code, {**globals(), "w": w})
    assert w.tolist() == [[1, 2], [3, 4]]


def test_writes_to_a_tensor_that_only_a_local_name_holds():
    t = Tensor([1.0, 2.0])
    t.data = [3, 4]
    t.data[0] = 5
    t[1] = 6
    assert t.tolist() == [5, 6]
    assert t.zero_().tolist() == [0, 0]


@pytest.mark.parametrize("start", [0, 0.0, np.float64(0), Tensor(0.0)])
def test_summing_losses_in_place(start):
    w, total = Tensor(3.0, requires_grad=True), start
    for _ in range(3):
        total += w * w
    total.backward()
    assert (total.item(), w.grad.item()) == (27, 18)
    assert start is total if isinstance(start, Tensor) else start == 0


def test_updates_keep_the_dtype():
    w = Tensor([1, 2], requires_grad=True, dtype=np.float32)
    w.data -= np.ones(2)
    w.grad = np.ones(2)
    w.assign(w.numpy().astype(float))
    assert w.dtype == w.grad.dtype == np.float32


@pytest.mark.parametrize("update", ["w.data -= w.grad", "w.assign(w * 0)", "w.data[0] = 9"])
@pytest.mark.parametrize("between", ["", "w.grad *= 0.5", "w.grad = w.grad.clip(-1, 1)"])
def test_a_forgotten_zero_grad_is_an_error(update, between):
    w = trained()
    w.data -= 0.1 * w.grad
    (w * w).sum().backward()
    before = w.tolist()
    with pytest.raises(RuntimeError, match=r"gradient of w .*zero_grad"):
        exec(f"{between}\n{update}", {"w": w})
    assert w.tolist() == before


@pytest.mark.parametrize(
    "clear",
    [
        *("w.grad = None", "w.grad.zero_()", "w.grad.data.zero_()", "w.grad *= 0"),
        *("w.grad[:] = 0", "w.grad = np.zeros(())"),
    ],
)
def test_every_way_to_clear_a_gradient_allows_micro_batches(clear):
    w = Tensor(1.0, requires_grad=True)
    for _ in range(3):
        for _ in range(2):
            (w * w).backward()
        w.data -= 0.125 * w.grad
        exec(clear.replace(":", "..."), {"w": w, "np": np})
    assert w.item() == 0.125


def test_the_two_optimizer_gan_loop_is_legal():
    generator, critic = Tensor(1.0, True), Tensor(1.0, True)
    for _ in range(2):
        for player in critic, generator:
            player.grad = None
            (critic * generator).backward()
            player.data -= 0.5 * player.grad
    assert (critic.item(), generator.item()) == (0.125, 0.6875)


# Modes, threads and memory


def test_no_grad_in_all_its_forms():
    w = trained()
    block = tg.no_grad()
    for _ in range(2):
        with block, block:
            assert not (w * 2).requires_grad
    for decorator in tg.no_grad, tg.no_grad():
        assert not decorator(lambda: w * 2)().requires_grad
    with pytest.raises(ZeroDivisionError), tg.no_grad():
        _ = 1 / 0
    assert (w * 2).requires_grad


def test_no_grad_on_a_generator_covers_its_steps_and_not_its_caller():
    w = trained()

    @tg.no_grad()
    def samples():
        yield w * 2
        yield w * 3

    assert [(s.requires_grad, (w * 2).requires_grad) for s in samples()] == [(False, True)] * 2


def test_no_grad_in_another_thread():
    w, inside, done = trained(), threading.Event(), threading.Event()

    @tg.no_grad()
    def evaluate():
        inside.set()
        done.wait(10)

    other = threading.Thread(target=evaluate)
    other.start()
    inside.wait(10)
    recorded = (w * 2).requires_grad
    done.set()
    other.join()
    assert recorded


@pytest.mark.parametrize("x", [4.0, -1.0])  # the second takes the careful sweep
@np.errstate(all="ignore")
def test_dropping_the_output_frees_the_graph_without_the_collector(x):
    gc.disable()
    try:
        w = Tensor([x], requires_grad=True)
        hidden = tg.where(w > 0, w.sqrt(), 0)
        loss = tg.stack([hidden, hidden])[0].sum()
        loss.backward()
        assert hidden.grad.item() == 1
        watched = [weakref.ref(hidden), weakref.ref(loss)]
        tg.hessian(lambda v: watched.append(weakref.ref(v)) or (v**3).sum())(np.ones(2))
        del hidden, loss
        assert [reference() for reference in watched] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_copies_are_independent_and_trainable(duplicate):
    w = trained()
    twin, same, result = duplicate([w, w, w * 2])
    assert twin is same and twin.name == "w" and result.op is None
    (twin * w.detach()).sum().backward()
    twin.data[0] = 0
    assert twin.grad.tolist() == [[3, 6], [9, 12]]
    assert (w.tolist(), w.grad.tolist()) == ([[1, 2], [3, 4]], [[2, 4], [6, 8]])


# Data and dtypes


def test_dtypes():
    assert Tensor([1.5]).dtype == Tensor([1], True).dtype == Tensor(True, True).dtype == np.float64
    assert Tensor([1]).dtype == np.int64
    assert Tensor(np.ones(2, ">f8")).dtype.isnative
    small, large = Tensor([1.0], True, dtype=np.float32), Tensor([1.0], True)
    (small * large + small.astype(float) + large.astype("float32")).backward()
    assert (small.grad.dtype, large.grad.dtype) == (np.float32, np.float64)
    assert not large.astype(int).requires_grad


@pytest.mark.parametrize(
    "data, word",
    [
        ([1j], "complex"),
        (1j, "complex"),
        (["1.5"], "text"),
        (np.array([1, "a"], object), "text"),
        ([[1], [1, 2]], "ragged"),
        ([1, None], "None"),
        ({"a": 1}, "dict"),
        (np.ma.array([1, 2], mask=[0, 1]), "masked"),
        ([Tensor(1.0, True)], "tg.stack"),
    ],
)
def test_data_that_is_refused_by_name(data, word):
    for use in Tensor, tg.exp, lambda data: trained() * data:
        with pytest.raises((TypeError, ValueError), match=word):
            use(data)


def test_python_protocols():
    t = Tensor([1.5, 2.0], requires_grad=True, name="t")
    assert repr(t) == "Tensor([1.5, 2. ], requires_grad=True, name='t')"
    assert repr(t.astype("float32").sum()) == "Tensor(3.5, dtype=float32, op=sum)"
    assert (len(t), float(t[0]), f"{t[0]:.2f}", 2 in t, {t: 1}[t]) == (2, 1.5, "1.50", True, 1)
    assert t.sum() == pytest.approx(3.5) and t != pytest.approx([1.5, 3]) and t not in [None, "t"]
    assert ((t > 1) & ~(t == 2)).tolist() == [True, False]
    assert_same(gradients(lambda x: sum(x) + max(x), [1.0, 2.0])[0], [1, 2])


# Users' ops, and errors


def test_a_users_op_has_the_standing_of_a_built_in_one():
    for _ in range(2):  # the same notebook cell, twice
        scaled = tg.register_op(
            "scaled",
            lambda x, y, by: by * x * y,
            lambda grad, output, x, y, by: grad * by * y,
            lambda grad, output, x, y, by: grad * by * x,
        )
    assert tg.registered_ops()["scaled"] is scaled
    x, y = gradients(lambda x, y: scaled(x, y, by=2), np.ones((2, 1)), np.ones((1, 3)))
    assert (x.tolist(), y.tolist()) == ([[6], [6]], [[4, 4, 4]])
    assert tg.hessian(lambda x: scaled(x, x, by=2))(1.0) == 4
    with pytest.raises(ValueError, match="'exp' is a built-in"):
        tg.register_op("exp", np.exp)


def test_a_users_op_may_share_a_built_in_name_without_replacing_it():
    mine = tg.register_op("hypot", lambda x, y: x + y, None, None)
    assert (mine(3, 4), tg.hypot(3, 4), np.hypot(Tensor(3.0), 4).item()) == (7, 5, 5)
    assert pickle.loads(pickle.dumps([mine, tg.hypot])) == [mine, tg.hypot]


@pytest.mark.parametrize(
    "rule, message",
    [
        (lambda grad, output, x: grad.T, r"faulty returned shape \(3, 2\).*\(2, 3\)"),
        (lambda grad, output, x: grad.sum(), r"faulty returned shape \(\).*\(2, 3\)"),
        (lambda grad, output, x: np.ones((4, 2, 3)), r"faulty returned shape \(4, 2, 3\)"),
        (lambda grad, output, x: np.ones((2, 2, 3)), r"faulty returned shape \(2, 2, 3\)"),
        (lambda grad, output, x: None, "faulty returned None"),
        (lambda grad, output, x: x.fill(0), "read-only"),
        (lambda grad, x: grad, "rule of faulty"),
        (None, "faulty has no derivative rule for input 0"),
    ],
)
def test_a_faulty_rule_is_named_and_changes_nothing(rule, message):
    x = Tensor(np.ones((2, 3)), requires_grad=True)
    loss = (tg.register_op("faulty", np.exp, rule)(x) + x).sum()
    with pytest.raises((ValueError, TypeError), match=message):
        loss.backward()
    assert x.grad is None and x.numpy().all()


def test_a_users_op_cannot_lose_a_gradient_quietly():
    w = trained()
    with pytest.raises(TypeError, match="not one of its inputs"):
        tg.register_op("closure", lambda x: x * w, None)(Tensor(1.0))
    with pytest.raises(TypeError, match="positional input"):
        tg.leaky_relu(w, alpha=w[0, 0])
    short = tg.register_op("short", lambda *xs: sum(xs), lambda g, *_: [g], variadic=True)
    with pytest.raises(TypeError, match="list of 2 gradients"):
        short(w, w).sum().backward()


@pytest.mark.parametrize(
    "call, message",
    [
        ("x.exp().backward()", r"exp with shape \(2, 3\).*sum"),
        ("x.exp().backward(np.ones(3))", r"exp expected shape \(2, 3\).*\(3,\)"),
        ("x.detach().sum().backward()", r"constant of shape \(\).*requires_grad"),
        ("x + np.ones(4)", r"add on shapes \(2, 3\) and \(4,\)"),
        ("x @ x", r"matmul on shapes \(2, 3\) and \(2, 3\)"),
        ("np.dot(x, x)", r"\(2, 3\) and \(2, 3\)"),
        ("x @ 2", r"matmul on shapes \(2, 3\) and \(\)"),
        ("tg.linear(x, x.T)", r"linear on shapes \(2, 3\) and \(3, 2\)"),
        ("tg.linear(x, x[0])", r"linear on shapes \(2, 3\) and \(3,\)"),
        ("x.reshape(4)", r"reshape on shape \(2, 3\)"),
        ("x.sum(2)", r"sum on shape \(2, 3\).*axis 2"),
        ("x.softmax(2)", r"softmax on shape \(2, 3\)"),
        ("x[5]", r"getitem on shape \(2, 3\).*5"),
        ("tg.concatenate([x, x.T])", r"concatenate on shapes \(2, 3\) and \(3, 2\)"),
        ("tg.stack([x, x.T])", r"stack on shapes \(2, 3\) and \(3, 2\)"),
        ("tg.where(x.T > 0, x, 0)", r"where on shapes \(3, 2\) and \(2, 3\)"),
        ("tg.einsum('ij,jk', x, x)", r"einsum.*\(2, 3\) and \(2, 3\)"),
        ("tg.solve(x, x)", r"solve.*\(2, 3\) and \(2, 3\)"),
        ("tg.solve(x @ x.T, x)", "solve.*Singular"),
        ("tg.inv(x[0, 0])", r"inv.*shape \(\)"),
        ("tg.split(x, 2, 1)", r"split.*\(2, 3\)"),
        ("tg.broadcast_to(x, (3,))", r"broadcast_to on shape \(2, 3\)"),
        ("x.item()", r"\(2, 3\)"),
    ],
)
def test_errors_name_the_op_and_the_shapes(call, message):
    with pytest.raises((ValueError, IndexError, TypeError, RuntimeError), match=message):
        eval(call, globals(), {"x": Tensor(np.ones((2, 3)), requires_grad=True)})
