"""The step-through page, in headless Chromium and Firefox."""

import re

import browsers
import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu import nn

PHONE, PROJECTOR = (390, 844), (1280, 720)

# Goes through every step, and reports the worst of what a reader would see.
SURVEY = """(() => {
  const one = s => document.querySelector(s), box = s => one(s).getBoundingClientRect();
  const inside = (a, b) => a.left >= b.left - 1 && a.right <= b.right + 1
                        && a.top >= b.top - 1 && a.bottom <= b.bottom + 1;
  const screen = { left: 0, top: 0, right: innerWidth, bottom: innerHeight };
  const found = { steps: 0, smallest: 99, opHidden: 0, pictureCut: 0, overflows: 0, spills: 0 };
  do {
    found.steps++;
    for (const text of document.querySelectorAll("svg text")) {
      const size = parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a;
      found.smallest = Math.min(found.smallest, size);
    }
    for (const text of document.querySelectorAll("svg .node > text")) {
      const shape = text.parentNode.firstElementChild.getBoundingClientRect();
      found.spills += text.textContent !== "" && !inside(text.getBoundingClientRect(), shape);
    }
    found.opHidden += !inside(box("svg .current > path"), box("#picture"));
    found.pictureCut += !inside(box("svg"), box("#picture"));
    found.overflows += ["nav", "#zoom", "#legend", "h1"].some(s => !inside(box(s), screen))
      || document.documentElement.scrollWidth > innerWidth
      || document.documentElement.scrollHeight > innerHeight
      || one("#step").scrollWidth > one("#step").clientWidth;
  } while (!one("#next").disabled && !one("#next").click());
  return found;
})()"""


@pytest.fixture(scope="module", params=[browsers.chromium, browsers.firefox])
def running(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("pages")) as browser:
        yield browser


@pytest.fixture
def browser(running):
    """Afterwards, checks that the page raised nothing and loaded nothing else."""
    yield running
    assert running.js("errors") == []
    assert running.js("performance.getEntriesByType('resource').length") == 0


def reuse(name="x"):
    h = 3 * tg.Tensor(2.0, requires_grad=True, name=name)
    return tg.explain(h * h + h, names={"h": h})


def mlp():
    tg.manual_seed(0)
    model = nn.Sequential(*[m for _ in range(10) for m in (nn.Linear(8, 8), nn.Sigmoid())])
    return tg.explain(nn.mse_loss(model(np.linspace(-1, 1, 256).reshape(32, 8)), np.ones((32, 8))))


def cnn():
    tg.manual_seed(0)
    layers = nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(18, 10)
    model, images = nn.Sequential(*layers), np.random.default_rng(0).normal(size=(3, 1, 8, 8))
    return model, nn.cross_entropy(model(images), [0, 2, 7])


def rnn(turns=12):
    U, h = tg.Tensor(np.eye(5) / 2, requires_grad=True, name="U"), np.zeros((2, 5))
    for x in np.random.default_rng(0).normal(size=(turns, 2, 5)):
        h = tg.tanh(h @ U + x)
    return tg.explain(h.sum())


def step(browser):
    return int(re.match(r"Step (\d+)", browser.text("h1"))[1])


def node(browser, text):
    """A selector for the card or the block whose first line starts so."""
    return browser.js(
        "'#' + [...document.querySelectorAll('svg .node')].find(node =>"
        f" node.querySelector('text')?.textContent.startsWith({text!r})).id"
    )


def test_buttons_keys_and_the_list_move_the_highlight(browser):
    browser.open(reuse().html())

    def state():
        return step(browser), browser.js("document.querySelector('svg .current').id")

    assert state() == (1, "op2") and browser.js("previous.disabled")
    browser.click("#next")
    assert state() == (2, "op1") and "7 + 6 = 13" in browser.text("#lines")
    for _ in range(3):
        browser.press("ArrowRight")
    assert state() == (3, "op0") and browser.js("next.disabled")
    browser.press("ArrowLeft")
    assert state() == (2, "op1")
    browser.click("#previous")
    assert state() == (1, "op2")
    browser.click("#op0")
    assert state() == (3, "op0")
    browser.click("#list li:nth-child(2) button")
    assert state() == (2, "op1") and browser.text("#list .current") == "2. t1 = multiply(h, h)"


def test_edges_show_what_they_carry_and_cards_their_running_total(browser):
    browser.open(reuse().html())

    def carried():
        lines = "[...document.querySelectorAll('svg .line:has(text)')]"
        pairs = browser.js(
            f"{lines}.map(e => [e.querySelector('text').textContent, e.classList[3]])"
        )
        return sorted(map(tuple, pairs))

    [(first, band), (second, same_band)] = carried()
    assert (first, second, band) == ("1", "1", same_band)
    assert browser.texts("svg .waiting text") == ["h", "value 6", "grad  1 so far"]
    assert "39" not in browser.text("svg")
    browser.press("End")
    assert [text for text, _ in carried()] == ["1", "1", "39", "6", "6"]
    assert carried()[3][1] == band != carried()[2][1]
    assert "grad  13" in browser.texts("svg text") and browser.texts("svg .waiting") == []
    assert "3 * x" in browser.texts("svg .current text") and browser.text("dd.rule") == "grad * 3"


@pytest.mark.parametrize("size", [PHONE, PROJECTOR])
@pytest.mark.parametrize("make", [mlp, rnn, lambda: tg.explain(cnn()[1])])
def test_every_step_is_readable_and_in_view(browser, make, size):
    steps = make()
    browser.open(steps.html(), *size)
    found = browser.js(SURVEY)
    assert found["steps"] == len(steps) and found["smallest"] > 11.9
    assert found["opHidden"] == found["overflows"] == found["spills"] == 0
    assert size == PHONE or found["pictureCut"] == 0


def test_ten_layers_are_all_drawn(browser):
    browser.open(mlp().html())
    assert sum("Linear" in text for text in browser.texts("svg .node")) == 10


def test_zoom_and_pan(browser):
    browser.open(mlp().html())
    fitted = browser.box("svg")["width"]
    browser.click("#zoom-in")
    browser.press("+")
    before = browser.box("svg")
    assert before["width"] == pytest.approx(fitted * 1.25**2, abs=1)
    browser.js("document.getElementById('picture').scrollTo(0, 0)")
    corner = browser.box("svg")
    browser.drag((600, 300), (500, 250))
    after = browser.box("svg")
    assert (after["x"] - corner["x"], after["y"] - corner["y"]) == pytest.approx((-100, -50), abs=2)
    assert step(browser) == 1 and not browser.js("tensor.open")  # a drag is not a click
    browser.click("#next")
    assert browser.box("svg")["width"] == pytest.approx(before["width"], abs=1)
    browser.click("#zoom-fit")
    assert browser.box("svg")["width"] == pytest.approx(fitted, abs=1)


def test_the_browsers_own_zoom_enlarges_the_picture(browser):
    browser.open(reuse().html())
    widths = []
    for factor in (1.5, 1):
        browser.zoom(factor)
        browser.settle()
        browser.settle()
        widths.append(browser.box("svg")["width"] * browser.js("devicePixelRatio"))
    assert widths[0] == pytest.approx(1.5 * widths[1], rel=0.02)


def test_a_tensor_opens(browser):
    model, loss = cnn()
    browser.open(tg.explain(loss).html())
    loss.backward()
    browser.click(node(browser, "4.bias"))
    shown = [float(text) for text in browser.texts("dialog td")]
    np.testing.assert_allclose(shown, [*model[4].bias.numpy(), *model[4].bias.grad.numpy()], 6e-3)
    browser.click("dialog p button")
    assert not browser.js("tensor.open") and "4.bias" in browser.text("h1")

    browser.click(node(browser, "0.weight"))
    browser.js("(list => { list.value = 1; list.onchange() })(document.querySelector('select'))")
    shown = [float(text) for text in browser.texts("dialog td")]
    np.testing.assert_allclose(shown[:9], model[0].weight.numpy()[1].ravel(), 6e-3)


def test_a_block_unfolds_and_folds(browser):
    browser.open(tg.explain(cnn()[1]).html())
    assert "cross_entropy" in browser.text("svg .current")
    browser.click("svg .current .unfold")
    assert "log_softmax" in browser.text("svg") and "Conv2d" not in browser.text("svg")
    browser.click("#path button")
    assert "log_softmax" not in browser.text("svg") and step(browser) == 1


def test_the_picture_follows_the_turns_of_a_loop(browser):
    steps = rnn(100)
    browser.open(steps.html(), address="#step=152")
    assert "turn 50 of 100" in browser.text("#path") and "tanh" in browser.text("svg .current")
    assert "so far" in browser.text(node(browser, "U"))
    browser.click("#path button")
    assert "× 100" in browser.text("svg .current")
    assert len(re.findall(r"u003csvg", steps.html())) <= 6  # the turns share their pictures


def test_the_step_is_in_the_address(browser):
    browser.open(mlp().html())
    browser.click("#next")
    browser.press("ArrowRight")
    assert browser.js("location.hash") == "#step=3"
    browser.reload()
    assert (step(browser), browser.js("slider.value")) == (3, "3")
    browser.back()
    browser.settle()
    assert (step(browser), browser.js("slider.value")) == (2, "2")
    for address, expected in {"#step=999": 21, "#step=x": 1, "#step=0": 1}.items():
        browser.open(mlp().html(), address=address)
        assert step(browser) == expected


def test_a_key_right_after_a_click_is_not_undone(browser):
    browser.open(mlp().html())
    key = "new KeyboardEvent('keydown', {key: 'ArrowRight'})"
    browser.js(f"document.getElementById('next').click(), dispatchEvent({key})")
    browser.js("new Promise(done => setTimeout(done, 100))")
    assert step(browser) == 3


def test_a_step_opens_at_its_top(browser):
    browser.open(mlp().html(), 390, 500, "#step=3")
    text = "document.getElementById('step')"
    browser.js(f"{text}.scrollTop = 40")
    assert browser.js(f"{text}.scrollTop") == 40
    browser.js("next.click() ?? next.click()")  # to the next Linear, whose text is as long
    assert (step(browser), browser.js(f"{text}.scrollTop")) == (5, 0)


def test_the_dark_theme_reaches_the_picture(browser):
    def brightness(selector, property):
        color = browser.js(f"getComputedStyle(document.querySelector({selector!r})).{property}")
        return np.mean([*map(int, re.findall(r"\d+", color))][:3])

    browser.open(reuse().html())
    for is_dark in (False, True):
        assert (brightness("body", "backgroundColor") < 60) == is_dark
        assert (brightness("svg .node polygon", "fill") < 100) == is_dark
        assert (brightness("svg .gradient", "fill") > 180) == is_dark
        browser.click("#theme")


def test_names_stay_text(browser):
    name = "</script><em>权重</em> <!-- $data &amp; \\"
    browser.open(reuse(name).html(), address="#step=3")
    assert name in browser.text("h1") and name in browser.text("svg")
    browser.click(node(browser, "</script>"))
    assert browser.text("h2") == name and browser.texts("em") == []


def test_two_in_one_notebook_are_independent(browser):
    frames = reuse('"')._repr_html_() * 2
    browser.open(f"<head><meta charset=utf-8></head><body style='margin: 0' hidden>{frames}")
    browser.js("document.body.hidden = false")  # as a notebook builds a cell before it shows it
    browser.settle()
    history = browser.js("history.length")
    button = browser.js("frames[0].next.getBoundingClientRect().toJSON()")
    browser.drag(*[(button["x"] + 9, button["y"] + 9)] * 2)
    browser.press("ArrowRight")
    titles = browser.js("[0, 1].map(n => frames[n].document.querySelector('h1').textContent)")
    assert [title[:6] for title in titles] == ["Step 3", "Step 1"]
    assert browser.js("[history.length, scrollY, location.hash]") == [history, 0, ""]
    assert browser.js("frames[0].document.querySelector('svg .current text').getBBox().x") > 0


def test_a_page_without_steps(browser):
    browser.open(tg.explain(tg.Tensor([1.0, 2.0], requires_grad=True)).html())
    assert browser.text("h1").startswith("No steps") and "[1, 2]" in browser.text("svg")
