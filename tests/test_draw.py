import os
import re
import subprocess
import sys
import xml.etree.ElementTree as ET

import graphviz
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinygrad_edu as tg
from tinygrad_edu import nn
from tinygrad_edu.checks.reading import sources_of
from tinygrad_edu.viz.colors import VERMILION, GradientScale
from tinygrad_edu.viz.reading import ops_under

SVG = "{http://www.w3.org/2000/svg}"


def leaf(value, name=None):
    return tg.Tensor(value, requires_grad=True, name=name)


def parsed(graph):
    return ET.fromstring(graph.pipe(format="svg"))


def texts(part):
    part = parsed(part) if isinstance(part, graphviz.Digraph) else part
    return [(t.text or "").replace("\xa0", " ").strip() for t in part.iter(f"{SVG}text")]


def parts(graph, kind):
    return [g for g in parsed(graph).iter(f"{SVG}g") if kind in g.get("class", "").split()]


def card(graph, name):
    return next(texts(node) for node in parts(graph, "node") if name in texts(node))


def blocks(graph):
    return [texts(node) for node in parts(graph, "node") if re.fullmatch(r"op\d+", node.get("id"))]


def fits_a_page(graph):
    """Without having been shrunk to it."""
    svg = parsed(graph)
    width, height = (float(svg.get(side)[:-2]) for side in ("width", "height"))
    return width <= 1500 and height <= 1100 and "scale(1 1)" in svg[0].get("transform")


def operands(graph):
    """For each numbered port, the text of what is plugged into it."""
    nodes = {node.findtext(f"{SVG}title"): texts(node) for node in parts(graph, "node")}
    edges = re.findall(r"(\w+) -> \w+:p(\d+)", graph.source)
    return {int(port): nodes[tail][0] for tail, port in edges}


def mlp(layers, activation=nn.Tanh):
    tg.manual_seed(0)
    model = nn.Sequential(*[m for _ in range(layers) for m in (nn.Linear(8, 8), activation())])
    return model, model(np.linspace(-1, 1, 40).reshape(5, 8)).sum()


def test_values_before_backward_and_gradients_after():
    w, x = leaf([2.0, -3.0]), np.array([-1.0, -2.0])
    p = tg.sigmoid(w @ x - 3)
    assert card(tg.draw(p, names=locals()), "w") == ["w", "", "(2,)", "value", "[2, -3]"]
    assert w.grad is None
    p.backward()
    graph = tg.draw(p, names=locals())
    assert card(graph, "w")[-2:] == ["grad", "[-0.1966, -0.3932]"]
    assert card(graph, "p") == ["p", "value", "0.7311", "grad", "1"]
    assert "grad" not in card(graph, "x")


def test_kinds_of_value_look_different():
    w, x = leaf(2.0), tg.Tensor(5.0)
    y = w * x + 7
    nodes = {texts(node)[0]: node for node in parts(tg.draw(y, names=locals()), "node")}
    fills = [{p.get("fill") for p in nodes[name].iter(f"{SVG}polygon")} for name in "wx7y"]
    assert len({frozenset(fill) for fill in fills}) == 4


def test_a_large_tensor_is_summarised():
    w = leaf(np.r_[np.linspace(-2, 5, 998), np.nan, np.inf], "w")
    w.sum().backward()
    shown = card(tg.draw(w.sum()), "w")
    assert set(shown) >= {"(1000,)", "value", "1 × nan", "1 × inf", "-2 to 5", "grad", "all 1"}


def test_operand_order_and_repeated_operands():
    p = leaf(0.25, "p")
    assert operands(tg.draw(1 - p)) == {0: "1", 1: "p"}
    assert operands(tg.draw(p - 1)) == {0: "p", 1: "1"}
    assert operands(tg.draw(p * p)) == {0: "p", 1: "p"}
    assert len(parts(tg.draw(p * p), "edge")) == 3


def test_options_are_shown():
    x = leaf(np.ones((3, 4)))
    shown = texts(tg.draw(tg.leaky_relu(x, alpha=0.2)[1:, ::2].sum(axis=0)))
    assert {"alpha=0.2", "index=[1:, ::2]", "axis=0"} <= set(shown)


def test_values_are_those_that_the_op_saw():
    w, buffer = leaf(2.0, "w"), np.array([1.0, 2.0])
    first = w * buffer
    buffer[:] = 9
    y = first + buffer
    with tg.no_grad():
        w -= 100
    graph = tg.draw(y)
    assert card(graph, "w") == ["w", "value", "2"]
    assert {"[1, 2]", "[9, 9]"} <= set(texts(graph))


@pytest.mark.parametrize(
    "name",
    ["<a> <b>", "w\\", "{a|b}", "权重", "\\N \\n", '"q" \'', "&amp; &#65;", "]]>", "a:b", "<", "]"],
)
def test_names_are_drawn_as_typed(name):
    op = tg.register_op(name, lambda x, note: x + 0, lambda grad, output, x, note: grad)
    model = nn.Sequential(nn.Tanh())
    shown = texts(tg.draw(op(leaf(1.0, name), note=name)))
    assert shown.count(name) == 2
    assert f"note={name}" in shown
    setattr(model, name, nn.ReLU())
    model.forward = getattr(model, name)
    assert f"{name}: ReLU" in texts(tg.draw(model(leaf(1.0))))


@given(st.text(min_size=1, max_size=12).filter(lambda s: s.isprintable() and s == s.strip()))
def test_any_printable_name(name):
    assert name in texts(tg.draw(leaf(1.0, name) * 2))


@pytest.mark.parametrize("name", ["", " ", "\n", "a\nb", "\x00\x1b", "\ud800", "w" * 3000])
def test_awkward_names_give_valid_svg(name):
    assert "multiply" in texts(tg.draw(leaf(1.0, name) * 2))


def test_which_name_wins():
    w, v = leaf(1.0, "own"), [leaf(2.0), leaf(3.0)]
    y, two = w * v[0] * v[1] * 2, 2
    shown = texts(tg.draw(y, names={"_5": y, "y": y, "w": w, "v": v, "two": two}))
    assert {"own", "y", "v[0]", "v[1]"} <= set(shown)
    assert not {"_5", "w", "two"} & set(shown)


def test_edges_show_gradient_size():
    small, large, none = leaf(1.0), leaf(1.0), leaf(1.0)
    y = tg.stack([small, large, none]) @ np.array([1e-6, 1e3, 0])
    y.backward()
    graph = tg.draw(y)
    edges = re.findall(r"-> op0:p\d.*", graph.source)
    widths = [float(re.search(r"penwidth=([\d.]+)", edge)[1]) for edge in edges[:2]]
    assert widths[0] < widths[1]
    assert len({re.search(r'color="(#\w+)"', edge)[1] for edge in edges}) == 3
    assert "dashed" in edges[2]
    assert {"zero", "1e-6 to 1e-4"} <= set(texts(graph))


def test_layers_are_boxes_and_depth_folds_them():
    block, _ = mlp(1)
    model = nn.Sequential(block, nn.Linear(8, 2))
    loss = model(np.ones((5, 8))).sum()
    flat, two, one, zero = (set(texts(tg.draw(loss, depth=d))) for d in (None, 2, 1, 0))
    assert {"0.0.weight", "1.bias", "0.1: Tanh", "0.0: Linear"} <= flat and "linear" not in flat
    assert len(parts(tg.draw(loss, depth=3, wrap=False), "cluster")) == 4
    assert {"0.0: Linear", "1.weight"} <= two and "0.0.weight" not in two
    assert {"0: Sequential", "72 parameters"} <= one and "0.0: Linear" not in one
    assert {"Sequential", "90 parameters", "(5, 8)", "sum"} <= zero and "1: Linear" not in zero


def test_separate_modules_keep_separate_paths():
    encoder, decoder = nn.Linear(2, 2), nn.Linear(2, 2)
    encoder.requires_grad_(False)
    y = decoder(encoder(leaf(np.ones(2))))
    assert {"encoder.weight", "decoder.weight"} <= set(texts(tg.draw(y, names=locals())))


@pytest.mark.parametrize("depth", [2, 1])
def test_ten_layers_fit_a_page(depth):
    _, loss = mlp(10)
    loss.backward()

    def width(**options):
        return float(parsed(tg.draw(loss, depth=depth, **options)).get("width")[:-2])

    assert width() < 1500 < 3000 < width(wrap=False)


@pytest.mark.parametrize("depth", [2, 1])
def test_rows_run_from_top_to_bottom(depth):
    y = mlp(10)[1]
    for _ in range(12):  # rows with no box in them
        y = tg.sin(y)
    nodes = parts(tg.draw(y, depth=depth), "node")
    tops = {node.get("id"): float(t.get("y")) for node in nodes for t in node.iter(f"{SVG}text")}
    assert tops["op0"] < tops["op10"] < tops["op18"] < tops["op32"]


def test_a_long_chain_is_one_turn_and_a_count():
    y = leaf(0.0, "x")
    for _ in range(50_000):
        y = y + 1
    shown = texts(tg.draw(y))
    assert {"x", "add × 50,000", "turns 1 to 49,999", "50000"} <= set(shown)
    assert shown.count("add") == 1


def test_the_inputs_of_a_wide_op_share_a_card():
    assert "5,000 × scalar" in texts(tg.draw(tg.stack([*map(leaf, range(5000))])))
    assert len(parts(tg.draw(tg.stack([leaf(i) * 2 for i in range(5000)])), "node")) < 12


@pytest.mark.parametrize("seed", range(8))
def test_tangled_graphs_lose_no_op(seed):
    random, layer = np.random.default_rng(seed), nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    pool = [leaf([1.0, 2.0])]
    for _ in range(25):
        other = pool[random.integers(len(pool))]
        pool.append(pool[-1] * layer(other) if random.random() < 0.4 else pool[-1] * other)
    depth = [None, 0, 1][seed % 3]
    assert texts(tg.draw(pool[-1], depth=depth, max_ops=150)).count("multiply") == 25
    assert 1 <= len(blocks(tg.draw(pool[-1], max_ops=5, depth=depth))) <= 5
    assert fits_a_page(tg.draw(pool[-1]))


def test_a_gradient_is_a_graph_like_any_other():
    x = leaf(2.0, "x")
    tg.sin(x).backward(create_graph=True)
    assert {"x", "cos", "-0.4161"} <= set(texts(tg.draw(x.grad)))


@pytest.mark.parametrize("options", [{}, {"depth": 0}, {"max_ops": 2}])
def test_findings_are_marked(options):
    _, loss = mlp(10, nn.Sigmoid)
    graph = tg.draw(loss, findings=tg.diagnose(loss), **options)
    assert any("vanishing" in texts(node) for node in parts(graph, "node"))
    with pytest.raises(ValueError, match="another graph"):
        tg.draw(leaf(1.0) * 2, findings=tg.diagnose(loss))


@pytest.mark.parametrize(
    "x", [np.zeros((0, 3)), np.zeros(0), np.float32(1), np.ones((1, 1, 1)), [1e308] * 9, [5e-324]]
)
def test_unusual_arrays(x, capfd):
    y = leaf(x, "x") * np.ones(np.shape(x), bool)
    y.backward(np.asarray(x))
    assert "grad" in card(tg.draw(y), "x")
    assert capfd.readouterr().err == ""


def test_a_tensor_without_a_graph_says_so():
    assert any("requires_grad=True" in text for text in texts(tg.draw(tg.Tensor(1.0) * 2)))


def test_bad_arguments(tmp_path):
    y = leaf(1.0) * 2
    with pytest.raises(TypeError, match="found float"):
        tg.draw(y.item())
    with pytest.raises(TypeError, match="locals"):
        tg.draw(y, names=["y"])
    with pytest.raises(ValueError, match="depth"):
        tg.draw(y, depth=-1)
    with pytest.raises(ValueError, match=r"\.svg"):
        tg.draw(y, tmp_path / "graph.docx")
    assert not list(tmp_path.iterdir())


def test_files_and_notebook_display(tmp_path):
    y = leaf(1.0) * 2
    for name, start in {"a.svg": b"<?xml", "b.PNG": b"\x89PNG", "in/c.pdf": b"%PDF"}.items():
        graph = tg.draw(y, tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    assert isinstance(graph, graphviz.Digraph)
    assert "<svg" in graph.copy()._repr_mimebundle_()["image/svg+xml"]
    assert graph.render(tmp_path / "d", format="svg", cleanup=True) == str(tmp_path / "d.svg")
    graph.render(outfile=tmp_path / "e.png", cleanup=True)
    assert (tmp_path / "e.png").read_bytes().startswith(b"\x89PNG")
    assert {p.name for p in tmp_path.iterdir()} == {"a.svg", "b.PNG", "in", "d.svg", "e.png"}


def test_needs_no_program_and_prints_nothing(tmp_path):
    code = "import tinygrad_edu as tg; tg.draw(tg.Tensor(1.0, True) * 2, 'graph.png')"
    environment = os.environ | {"PATH": str(tmp_path)}
    run = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True
    )
    assert (run.returncode, run.stderr) == (0, b"")
    assert (tmp_path / "graph.png").stat().st_size > 1000


def test_a_window_in_the_layers_words_and_a_mask_with_its_sign():
    shown = texts(tg.draw(nn.Conv2d(1, 1, 3, padding=1)(np.ones((1, 1, 4, 4))) - np.inf))
    assert {"kernel_size=(3, 3)", "padding=(1, 1)", "16 × -inf"} <= set(shown)
    assert not any(text.startswith(("stride", "dilation")) for text in shown)


def test_one_finding_needs_no_list():
    loss = tg.relu(leaf([-1.0, -2.0])).sum()
    assert "dead" in texts(tg.draw(loss, findings=tg.diagnose(loss)[0]))


def test_rounding_noise_does_not_flatten_the_colours():
    scale = GradientScale([1e-17, 0.002, 0.03, 0.4, 1.0])
    assert len({scale.band(size) for size in (0.002, 0.03, 0.4, 1.0)}) == 4
    assert scale.band(1e-17) == scale.band(0.002)


class Block(nn.Module):
    def __init__(self):
        self.norm1, self.norm2 = nn.LayerNorm(16), nn.LayerNorm(16)
        self.qkv, self.out = nn.Linear(16, 48), nn.Linear(16, 16)
        self.mlp = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16))

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).reshape(2, 9, 3, 2, 8).transpose(2, 0, 3, 1, 4)
        x = x + self.out((tg.softmax(q @ k.mT / 3) @ v).swapaxes(1, 2).reshape(x.shape))
        return x + self.mlp(self.norm2(x))


def gpt(depth):
    blocks = nn.Sequential(*(Block() for _ in range(depth)))
    model = nn.Sequential(nn.Embedding(11, 16), blocks, nn.LayerNorm(16), nn.Linear(16, 11))
    codes = np.arange(18).reshape(2, 9) % 11
    return nn.cross_entropy(model(codes).reshape(18, 11), codes.ravel())


class Residual(nn.Module):
    def __init__(self, before, after):
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, padding=1), nn.BatchNorm2d(after)
        self.skip = nn.Identity() if before == after else nn.Conv2d(before, after, 1)

    def forward(self, x):
        return tg.relu(self.bn2(self.conv2(tg.relu(self.bn1(self.conv1(x))))) + self.skip(x))


def resnet():
    stages = [
        nn.Sequential(Residual(c, 2 * c), *(Residual(2 * c, 2 * c) for _ in range(more)))
        for c, more in [(1, 2), (2, 3), (4, 5), (8, 2)]
    ]
    features = nn.Sequential(*stages)(np.random.default_rng(0).normal(size=(2, 1, 8, 8)))
    return nn.cross_entropy(nn.Linear(16, 10)(features.mean((2, 3))), [3, 7])


def rnn(turns=100):
    """The gradient of the state halves, or nearly, at each turn back."""
    W, U = leaf(np.full((3, 5), 1e-3), "W"), leaf(np.eye(5) / 2, "U")
    X, h = np.random.default_rng(0).normal(size=(turns, 8, 3)), np.zeros((8, 5))
    for x in X:
        h = tg.tanh(x @ W + h @ U)
    return h.sum(), locals()


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: gpt(2), "Block × 2"),
        (lambda: gpt(12), "Block × 12"),
        (resnet, "Residual × 5"),
        (lambda: rnn()[0], "turns 1 to 99"),
    ],
)
def test_real_models_fit_a_page_with_nothing_left_out(make, expected):
    tg.manual_seed(0)
    loss = make()
    loss.backward()
    graph = tg.draw(loss)
    assert fits_a_page(graph) and expected in texts(graph)
    titles = {block[0] for block in blocks(graph)}
    assert not {"center", "rescale", "nll_loss"} & titles
    leaves = {id(n.notes): n for op in ops_under(loss, "") for n in sources_of(op) if not n.op}
    counted = sum(
        map(int, re.findall(r"(\d+) parameters", "|".join(texts(graph)).replace(",", "")))
    )
    assert counted == sum(n.value.size for n in leaves.values() if n.notes.name not in ("W", "U"))


def test_a_loop_shows_its_last_turn_and_the_gradient_along_it():
    loss, names = rnn(20)
    loss.backward()
    graph = tg.draw(loss, names=names)
    titles = [next(text for text in block if len(text) > 1) for block in blocks(graph)]
    assert sorted(titles) == ["add", "matmul", "matmul", "sum", "tanh", "turns 1 to 19"]
    assert {"1.9e-6 at turn 1, 1 at turn 20", "with the same W, U", "X[0] … X[18]"} <= set(
        texts(graph)
    )
    assert texts(tg.draw(loss, unfold=True)).count("tanh") == 20


def test_the_same_ops_wired_otherwise_are_not_a_loop():
    x = y = leaf(1.0)
    for turn in range(12):
        a, b = tg.sin(y), tg.cos(x)
        y = a * (a if turn % 3 else b) + b
    assert not any("× 12" in text for text in texts(tg.draw(y)))


@pytest.mark.parametrize("target", ["LayerNorm", nn.LayerNorm, "1.1.norm2", ["2"]])
def test_a_built_in_layer_unfolds(target):
    loss = gpt(3)
    assert "center" in texts(tg.draw(loss, unfold=target))


def test_unfold_takes_layers_and_functions_and_names_what_it_could_take():
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    loss = nn.cross_entropy(second(first(np.ones((1, 2)))), [1])
    assert texts(tg.draw(loss, unfold=first)).count("linear") == 1
    assert "log_softmax" in texts(tg.draw(loss, unfold=nn.cross_entropy))
    with pytest.raises(ValueError, match=r"The graph has Linear, .*cross_entropy"):
        tg.draw(loss, unfold="Conv2d")


@pytest.mark.parametrize("kind", [list, np.array, tg.Tensor])
@pytest.mark.parametrize("how", ["position", "keyword", "module"])
def test_labels_are_drawn_as_they_were_given(kind, how):
    scores, y = leaf(np.zeros((3, 4))), kind([2, 0, 3])
    loss = {
        "position": lambda: nn.cross_entropy(scores, y),
        "keyword": lambda: nn.cross_entropy(scores, target=y, label_smoothing=0.1),
        "module": lambda: nn.CrossEntropyLoss()(scores, y),
    }[how]()
    graph = tg.draw(loss, names={"y": y})
    assert card(graph, "y")[-1] == "[2, 0, 3]" and len(parts(graph, "node")) == 4
    assert ("label_smoothing=0.1" in texts(graph)) == (how == "keyword")


def fills(graph, name):
    node = next(node for node in parts(graph, "node") if name in texts(node))
    return [polygon.get("fill") for polygon in node.iter(f"{SVG}polygon")]


def test_large_tensors_show_what_relu_and_pooling_did():
    x = leaf(np.random.default_rng(0).normal(size=(4, 1, 8, 8)), "x")
    h = tg.relu(x)
    flat = h.reshape(4, 64)
    loss = nn.MaxPool2d(2)(flat.reshape(x.shape) + 1e-9 * x).sum()
    loss.backward()
    graph = tg.draw(loss, names=locals())
    assert f"{np.mean(x.numpy() < 0):.0%} zero" in card(graph, "h") and "75% zero" in card(
        graph, "h"
    )

    def is_blue(fill):
        return fill.startswith("#") and int(fill[5:], 16) > int(fill[1:3], 16) + 15

    assert any(map(is_blue, fills(tg.draw(x * 1), "x"))) and not any(
        map(is_blue, fills(graph, "h"))
    )
    assert fills(graph, "flat").count(VERMILION) == 2  # a bar of zeros in each histogram


def test_each_edge_shows_its_own_share():
    h = leaf(1.0, "h")
    y = h * 1000 + h * 0 + h / 1000
    y.backward()
    card_id = next(n for n in parts(tg.draw(y), "node") if "h" in texts(n)).get("id")
    edges = re.findall(rf"{card_id} -> op.*", tg.draw(y).source)
    assert len({re.search(r'color="(#\w+)"', edge)[1] for edge in edges}) == 3
    assert "dashed" in edges[1]


@pytest.mark.parametrize(
    "loss", ["sys.stderr = None", "sys.stderr.close()", "os.close(2)", "os.closerange(0, 3)"]
)
def test_without_a_stderr(loss, tmp_path):
    code = f"""import os, sys, tinygrad_edu as tg
{loss}
y = tg.Tensor(1.0, requires_grad=True) * 2
tg.draw(y, 'graph.svg')
tg.explain(y).save('steps.html')
os._exit(0)"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, timeout=120).returncode == 0
    assert "multiply" in (tmp_path / "graph.svg").read_text(encoding="utf-8")
