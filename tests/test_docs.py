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


def broken_links(page):
    """The relative links of a page that lead to no file, or to no heading in that file."""

    def prose(path):
        return re.sub(r"^ *```.*?^ *```", "", path.read_text("utf-8"), flags=re.S | re.M)

    def anchors(path):
        headings = re.findall(r"^#+ (.*)", prose(path), re.M)
        return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

    def works(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)(\S+?)\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [link for link in links if not works(link)]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `jit`, 1\n[a](#the-jit-1) [b](page.md#gone) ![c](gone.svg) `f[0](x)`\n")
    assert broken_links(page) == ["page.md#gone", "gone.svg"]


def test_the_readme_lists_every_page_and_example():
    readme = (ROOT / "README.md").read_text("utf-8")
    for pattern in ("docs/*.md", "examples/*.py", "examples/*.ipynb"):
        for path in ROOT.glob(pattern):
            assert f"({path.relative_to(ROOT).as_posix()})" in readme
