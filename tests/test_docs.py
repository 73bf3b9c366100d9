"""The examples in the docs and the docstrings."""

import doctest
import importlib
import io
import pkgutil
import re
from contextlib import redirect_stdout

import pytest
from helpers import ROOT
from PIL import Image

import divedoc

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = [
    module.name for module in pkgutil.walk_packages(divedoc.__path__, "divedoc.") if "__main__" not in module.name
]


def with_examples(paths):
    return [path for path in paths if "```python" in path.read_text("utf-8")]


@pytest.fixture
def names(monkeypatch):
    monkeypatch.chdir(ROOT)
    return {"processor": divedoc.embedded_processor(), "page": Image.open("examples/invoice.png")}


def quietly(code, names):
    with redirect_stdout(io.StringIO()):
        exec(code, names)


def failures(tests):
    runner = doctest.DocTestRunner(verbose=False)
    return sum(runner.run(test).failed for test in tests)


@pytest.mark.parametrize("path", with_examples(PAGES), ids=lambda path: path.name)
def test_pages(path, monkeypatch, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(ROOT if path.name == "README.md" else tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL)
    session = "\n".join(
        block if block.startswith(">>>") else f">>> quietly({block!r}, globals())\n" for block in blocks
    )
    names = {"quietly": quietly}
    assert failures([doctest.DocTestParser().get_doctest(session, names, path.name, str(path), 0)]) == 0


def test_examples_that_need_the_hub_compile():
    blocks = [block for path in PAGES for block in re.findall(r"```py\n(.*?)```", path.read_text("utf-8"), re.DOTALL)]
    assert blocks and all(compile(block, "docs", "exec") for block in blocks)


def test_docstrings(names):
    tests = [
        test
        for name in MODULES
        for test in doctest.DocTestFinder().find(importlib.import_module(name), extraglobs=names)
    ]
    assert sum(len(test.examples) for test in tests) > 15 and failures(tests) == 0


def test_links_lead_somewhere():
    for path in [*PAGES, ROOT / "CHANGELOG.md"]:
        for target, anchor in re.findall(r"\]\(([^)#]+)(?:#([^)]+))?\)", path.read_text("utf-8")):
            assert (path.parent / target).exists(), (path.name, target)
            if anchor:
                assert f"# {anchor.replace('-', ' ')}\n" in (path.parent / target).read_text("utf-8").lower(), anchor
