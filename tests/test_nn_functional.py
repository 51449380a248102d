"""`nn.functional` beside PyTorch's, and writing in place."""

import inspect

import numpy as np
import pytest
from oracle import assert_same

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.nn import functional as F

rng = np.random.default_rng(0)


def real(*shape):
    return rng.normal(size=shape)


CALLS = [
    ("linear", real(2, 3), real(4, 3), real(4)),
    ("embedding", np.array([[0, 2], [2, 1]]), real(3, 2), -1),
    ("softplus", real(9), 2.0, 1.0),
    ("layer_norm", real(2, 3, 4), (3, 4), None, real(3, 4)),
    ("group_norm", real(2, 4, 3), 2, real(4), real(4), 0.1),
    ("batch_norm", real(4, 3), None, None, real(3), real(3), True),
    ("normalize", real(3, 4)),
    ("normalize", real(3, 4), 1.0, 0),
    ("conv1d", real(2, 4, 7), real(6, 2, 3), real(6), 2, 1, 1, 2),
    ("conv_transpose2d", real(1, 2, 3, 3), real(2, 3, 2, 2), None, 3, 0, 2),
    ("pad", real(2, 3), (1, 2), "constant", 7.0),
    ("pad", real(2, 3, 4), (1, -1, -1, 0)),
    ("pad", real(1, 3, 4), (1, 2, 2, 0), "reflect"),
    ("pad", real(1, 3, 4), (1, 2), "circular"),
    ("nll_loss", real(4, 3), np.array([0, 2, 2, 1]), np.array([1.0, 2, 3])),
    ("one_hot", np.array([[0, 2], [3, 1]])),
    ("one_hot", np.array([0, 2, 1]), 3),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_a_function_matches_pytorchs(call):
    torch, (name, *arguments) = pytest.importorskip("torch"), call
    results = []
    for library, tensor in ((F, tg.Tensor), (torch.nn.functional, torch.tensor)):
        given = [tensor(a) if isinstance(a, np.ndarray) else a for a in arguments]
        floats = [
            x
            for x, a in zip(given, arguments, strict=True)
            if np.asarray(a).dtype.kind == "f" and np.ndim(a)
        ]
        sources = [x.requires_grad_() for x in floats[: 1 if "loss" in name else None]]
        output = getattr(library, name)(*given)
        if sources:
            output.sin().sum().backward()
        results.append([output.detach().numpy(), *(x.grad.numpy() for x in sources)])
    for found, expected in zip(*results, strict=True):
        assert_same(found, expected, 1e-9, 1e-10)
    assert_same(getattr(F, name)(*arguments), results[0][0])  # plain arrays give an array


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]


def test_arguments_come_in_pytorchs_order():
    torch, compared = pytest.importorskip("torch"), 0
    pairs = [(getattr(F, name), getattr(torch.nn.functional, name, None)) for name in F.__all__]
    pairs += [(getattr(nn, name), getattr(torch.nn, name, None)) for name in nn.__all__]
    for ours, theirs in pairs:
        if not inspect.isfunction(
            getattr(theirs, "__init__", 0) if inspect.isclass(theirs) else theirs
        ):
            continue
        found, expected = positional(ours), positional(theirs)
        if "size_average" in expected:  # from there on, PyTorch's users name the arguments
            expected = expected[: expected.index("size_average")]
        count = min(len(found), len(expected))
        assert found[:count] == expected[:count], ours
        compared += count > 0
    assert compared > 50


IN_PLACE = [nn.ReLU, nn.LeakyReLU, nn.ELU, nn.SiLU, nn.Dropout, nn.Dropout2d]


@pytest.mark.parametrize("kind", IN_PLACE)
@pytest.mark.parametrize("wrap", [lambda function: function, tg.jit])
def test_inplace_writes_to_the_input_and_keeps_the_gradient(kind, wrap):
    conv, x = nn.Conv2d(2, 3, 2), real(2, 2, 4, 4)

    def step(x, inplace):
        conv.zero_grad()
        hidden = conv(x)
        output = kind(inplace=True)(hidden) if inplace else kind()(hidden)
        assert (output is hidden) == inplace
        output.sin().sum().backward()
        return output.detach(), conv.weight.grad

    layer_results = []
    for inplace, function in ((False, step), (True, wrap(step))):
        tg.manual_seed(0)
        layer_results.append([function(x, inplace) for _ in range(3)][-1])
    for found, expected in zip(*layer_results, strict=True):
        assert_same(found, expected)


def test_inplace_reaches_a_views_base_and_an_array_but_not_a_leaf():
    x, array = tg.Tensor([-1.0, -2, 3]), np.array([-1.0, 2])
    F.relu(x[1:], inplace=True)
    F.relu(array, inplace=True)
    assert (x.tolist(), array.tolist()) == ([-1, 0, 3], [0, 2])
    with pytest.raises(RuntimeError, match="requires a gradient"):
        F.relu(tg.Tensor([-1.0], True), inplace=True)
    with pytest.raises(TypeError, match="cannot write to a list"):
        F.relu([-1.0], inplace=True)
    with tg.no_grad():
        assert nn.ReLU(True)(nn.Linear(1, 9)([[1.0]])).min() >= 0


def test_dropout2d_drops_whole_channels():
    tg.manual_seed(0)
    output = nn.Dropout2d(0.25)(np.ones((100, 40, 2, 3)))
    assert (output == output[..., :1, :1]).all()
    assert_same(np.unique(output), [0, 4 / 3])
    assert output.mean() == pytest.approx(1, abs=0.04)


def test_kl_div_leaves_out_the_classes_that_never_occur():
    log_q = tg.Tensor([[np.log(0.5), np.log(0.5), -np.inf]], True)
    for target, is_log in (([[1.0, 0, 0]], False), ([[0, -np.inf, -np.inf]], True)):
        log_q.grad = None
        loss = F.kl_div(log_q, target, reduction="batchmean", log_target=is_log)
        loss.backward()
        assert loss.item() == pytest.approx(np.log(2)) and log_q.grad.tolist() == [[-1, 0, 0]]


def test_resizing_keeps_labels_whole_and_infinities_local():
    labels = F.interpolate(np.uint8([[[1, 2]]]), 4)
    assert (labels.dtype, labels.tolist()) == (np.uint8, [[[1, 1, 2, 2]]])
    assert F.adaptive_avg_pool2d([[[1, np.inf, 1, 1, 1]]], (1, 3)).tolist() == [
        [[np.inf, np.inf, 1]]
    ]


def test_output_size_chooses_the_output_padding():
    layer, x = nn.ConvTranspose2d(1, 1, 3, stride=2, padding=1), real(1, 1, 4, 4)
    assert layer(x, output_size=(1, 1, 8, 7)).shape == (1, 1, 8, 7)
    with pytest.raises(ValueError, match=r"expected \(7, 7\)"):
        layer(x, output_size=(9, 9))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: F.conv1d(real(2, 9, 3), real(4, 3, 2)), r"transpose\(0, 2, 1\)"),
        (lambda: F.conv2d(real(2, 3, 5, 5), real(4, 3, 2, 2), real(1)), r"bias of shape \(4,\)"),
        (lambda: F.conv2d(real(2, 3, 5, 5), real(4, 3, 2)), "4 axes"),
        (lambda: F.embedding(real(3, 2), [0, 1]), "indices go first"),
        (lambda: F.layer_norm(real(2, 3), 3, real(1)), r"weight of shape \(3,\)"),
        (lambda: F.batch_norm(real(4, 2), None, None), "running_mean"),
        (lambda: F.batch_norm(real(4, 2), real(2), real(2), training=True), "must be Tensors"),
        (lambda: F.interpolate(real(1, 1, 4), 8, mode="bilinear"), "bilinear"),
        (lambda: F.interpolate(real(1, 1, 4), scale_factor=0.1), "cannot scale"),
        (lambda: F.kl_div(real(3), [-1.0, -1, -1]), "log_target=True"),
        (lambda: F.l1_loss(real(3, 1), real(3)), "one shape"),
        (lambda: F.nll_loss(real(2, 3), [0, 3]), "nll_loss found the label 3"),
        (lambda: F.huber_loss(real(3), real(3), delta=0), "delta"),
        (lambda: nn.Upsample(), "size or scale_factor"),
        (lambda: nn.Upsample(4, align_corners=True), "align_corners"),
        (lambda: nn.Unflatten(1, (2, 3))(real(2, 5)), "multiply"),
        (lambda: nn.GroupNorm(2, 4)(real(2, 6, 3)), r"GroupNorm\(2, 4.*\(batch, 4, "),
        (lambda: nn.ConvTranspose2d(1, 1, 3, output_padding=1), "output_padding"),
        (lambda: nn.Embedding(3, 2, max_norm=1.0), "max_norm"),
    ],
)
def test_mistakes_are_refused_with_their_cause(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()
