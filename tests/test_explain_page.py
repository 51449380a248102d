"""The step-through page, in headless Chromium."""

import shutil

import pytest

import tinygrad_edu as tg

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=ARGUMENTS)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a file offline, and then checks that it loaded nothing else and raised nothing."""
    page, problems = browser.new_page(offline=True), []

    def visit(path):
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda r: r.url == path.as_uri() or problems.append(r.url))
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert problems == []


def reuse(name="x"):
    h = 3 * tg.Tensor(2.0, requires_grad=True, name=name)
    return tg.explain(h * h + h, names={"h": h})


def test_buttons_and_keys_move_the_highlight(visit, tmp_path):
    reuse().save(tmp_path / "steps.html")
    page = visit(tmp_path / "steps.html")

    def state():
        return page.inner_text("h1")[:6], page.get_attribute("svg .current", "id")

    answer = page.locator("svg text", has_text="39")
    assert state() == ("Step 1", "op2") and page.is_disabled("#previous")
    assert "h" in page.text_content("svg .waiting") and answer.is_hidden()
    page.click("#next")
    assert state() == ("Step 2", "op1") and "7 + 6 = 13" in page.inner_text("#lines")
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    assert state() == ("Step 3", "op0") and page.is_disabled("#next") and answer.is_visible()
    page.keyboard.press("ArrowLeft")
    assert state() == ("Step 2", "op1")
    page.click("#previous")
    assert state() == ("Step 1", "op2")
    page.click("#op0")
    assert state() == ("Step 3", "op0")


def test_names_stay_text(visit, tmp_path):
    name = "</script><i>权重</i> <!-- $data &amp; \\"
    reuse(name).save(tmp_path / "steps.html")
    page = visit(tmp_path / "steps.html")
    page.keyboard.press("End")
    assert name in page.inner_text("h1") and name in page.text_content("svg")
    assert page.locator("i").count() == 0


def test_two_in_one_notebook_are_independent(visit, tmp_path):
    notebook = tmp_path / "notebook.html"
    notebook.write_text("<meta charset=utf-8>" + reuse('"')._repr_html_() * 2, encoding="utf-8")
    page = visit(notebook)
    first, second = page.frames[1:]
    first.click("#next")
    page.keyboard.press("ArrowRight")
    assert (first.inner_text("h1")[:6], second.inner_text("h1")[:6]) == ("Step 3", "Step 1")


def test_a_step_in_the_folded_middle(visit, tmp_path):
    y = tg.Tensor(1.0, requires_grad=True)
    for _ in range(400):
        y = y + 1
    tg.explain(y).save(tmp_path / "steps.html")
    page = visit(tmp_path / "steps.html")
    page.fill("#slider", "200")
    assert page.inner_text("h1").startswith("Step 200 of 400")
    assert "380 ops left out" in page.text_content("svg .current")
