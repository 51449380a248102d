"""Every `python` block of the README and the manual runs, in order, page by page."""

import doctest
import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```(?:python|pycon)\n(.*?)^ *```", re.S | re.M)


def run_page(page):
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        code, line = textwrap.dedent(block[1]), text.count("\n", 0, block.start(1))
        if not re.search(r"^>>> ", code, re.M):
            exec(compile("\n" * line + code, str(page), "exec"), names)
            continue
        test = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), line)
        test.globs, report = names, []
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
        assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)


@pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    run_page(page)


@pytest.mark.parametrize("second", [">>> x\n2", "assert x == 2"])
def test_a_wrong_example_fails(second, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nx = 1\n```\ntext\n```python\n{second}\n```\n")
    with pytest.raises(AssertionError):
        run_page(page)


def test_quoted_code_is_the_real_code():
    """A block marked `py`, and not `python`, is a quotation from the package."""

    def unindented(text):
        return "\n".join(line.strip() for line in text.splitlines())

    sources = [unindented(path.read_text("utf-8")) for path in ROOT.glob("tinygrad_edu/**/*.py")]
    text = "".join(page.read_text("utf-8") for page in PAGES)
    quotes = re.findall(r"^```py\n(.*?)^```", text, re.S | re.M)
    assert len(quotes) >= 3
    for quote in quotes:
        assert any(unindented(quote) in source for source in sources), quote
