"""Which folder may import which. docs/architecture.md draws the same arrows."""

import ast
import re

import pytest
from helpers import ROOT

PACKAGE = ROOT / "src/divedoc"
ARROWS = {
    "tools": {"fronts"},
    "fronts": {"datasets"},
    "datasets": {"generation"},
    "generation": {"regions"},
    "regions": {"tagging", "hub"},
    "tagging": {"batches"},
    "batches": {"pixels", "tokens"},
    "pixels": {"pages", "model"},
    "pages": {"sources"},
    "model": {"tokens"},
    "hub": {"tokens"},
    "sources": {"base"},
    "tokens": {"base"},
    "base": set(),
}
SOURCES = [path for path in PACKAGE.rglob("*.py") if not path.name.startswith("__")]


def folder(parts):
    return parts[0] if len(parts) > 1 else "fronts"


def below(name):
    return {name}.union(*map(below, ARROWS[name]))


def nodes(path):
    return ast.walk(ast.parse(path.read_text("utf-8")))


def test_imports_follow_the_arrows():
    for path in SOURCES:
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in nodes(path):
            if isinstance(node, ast.ImportFrom) and node.level:
                imported = (*parts[: -node.level], *node.module.split("."))
                assert folder(imported) in below(folder(parts)), f"{path} imports {'.'.join(imported)}"


def test_the_diagram_has_the_same_arrows():
    drawn = re.findall(r"^ +(\w+) --> (.+)$", (ROOT / "docs/architecture.md").read_text("utf-8"), re.MULTILINE)
    assert {name: set(targets.split(" & ")) for name, targets in drawn} | {"base": set()} == ARROWS


def test_nothing_reaches_into_the_processor():
    for path in set(SOURCES) - {PACKAGE / "processing.py"}:
        assert not re.search(r"processor\._[a-z]", path.read_text("utf-8")), path


@pytest.mark.parametrize("name", ["modeling_stub.py", "processing_divedoc.py", "push_to_hub.py"])
def test_the_root_holds_three_short_python_files(name):
    assert len(list(ROOT.glob("*.py"))) == 3 and len((ROOT / name).read_text("utf-8").splitlines()) < 60
