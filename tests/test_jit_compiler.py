"""What the compiler makes of a program, and when it turns native."""

import operator
import re
import subprocess
import sys

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import Tensor, nn, optim


def test_dead_and_repeated_work_is_removed():
    def function(x):
        tg.sin(x)
        return tg.exp(x) * 1 + tg.exp(x)

    compiled = tg.jit(function, backend="numpy")
    compiled(np.ones(3))
    assert compiled.source().count("exp(") == 1
    assert "sin" not in compiled.source()
    assert "multiply" not in compiled.source()


def test_a_chain_needs_one_buffer():
    compiled = tg.jit(lambda x: tg.sin(tg.cos(tg.exp(x + 1) * 2)) + 3, backend="numpy")
    compiled(np.ones(30))
    assert len(set(re.findall(r"\bb\d+", compiled.source()))) == 1


def one_sample_step(backend):
    layer = nn.Linear(100, 30, bias=False)
    optimizer = optim.SGD(layer.parameters(), 0.1)

    def step(x):
        optimizer.zero_grad()
        layer(x).tanh().sum().backward()
        optimizer.step()

    return tg.jit(step, backend=backend)


def test_a_rank_one_gradient_is_fused_into_its_update():
    step = one_sample_step("native")
    step(np.ones((1, 100)))
    assert step.source().count("in range(100)") == 2  # forward, and update
    assert "(3000, " not in step.source()


def test_a_replay_never_forms_a_rank_one_gradient():
    step = one_sample_step("numpy")
    for _ in range(3):
        step(np.ones((1, 100)))
    assert "OuterProduct" in step.source()
    assert step.source().count("(30, 100)") == 1  # the change of the weight


def test_a_long_program_reuses_its_kernels():
    def simulation(wrap):
        position = Tensor(np.linspace(0, 1, 4))

        def advance(push):
            x = position
            for _ in range(52):
                x = x[::-1] * 0.9 + x.sum() * push
            position.assign(x)
            return x.sum()

        return wrap(advance)

    plain, compiled = simulation(lambda f: f), simulation(tg.jit(backend="native"))
    pushes = np.linspace(0, 0.03, 6)
    np.testing.assert_allclose(compiled.scan(pushes), [plain(push).item() for push in pushes])
    assert compiled.source().count("def kernel") < 8


def test_auto_turns_native_by_the_amount_of_work():
    step, x = one_sample_step("auto"), np.ones((1, 100))
    step.repeat(2000, x)
    assert "def replay" in step.source()
    step.repeat(100_000, x)
    assert "def kernel" in step.source()
    assert "def replay" in step.source("numpy")


def test_short_runs_never_load_the_compiler():
    program = (
        "import sys, numpy as np, tinygrad_edu as tg\n"
        "tg.jit(lambda x: x + 1).repeat(1000, np.ones(3))\n"
        "tg.models.LogisticRegression(n_iterations=2000).fit([[0], [1]], [0, 1])\n"
        "assert 'llvmlite' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_picture_shows_fused_loops_and_names_as_typed(tmp_path):
    w = Tensor(np.ones(5), name="<w> & {x}")
    compiled = tg.jit(lambda x: tg.exp(x * w).sum())
    with pytest.raises(RuntimeError, match="call the function first"):
        compiled.draw()
    compiled(np.ones(5))
    assert compiled.draw(tmp_path / "program.svg").source.count("one loop") == 1
    assert "# a0 is 'x'" in compiled.source()
    assert "&lt;w&gt; &amp; {x}" in (tmp_path / "program.svg").read_text()


def test_a_function_without_a_signature_has_a_source_too():
    compiled = tg.jit(operator.itemgetter(0))
    compiled(np.ones(2))
    assert "def replay" in compiled.source()
