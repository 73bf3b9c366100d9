"""The package as flat Hub modules, and the checkout as a Hub repo."""

import re

import pytest
from helpers import ROOT, run_python

from divedoc.hub.flatten import ENTRIES, IMAGE_PROCESSOR, PROCESSOR, flat_name, hub_modules

PACKAGE = ROOT / "src/divedoc"
LOAD = """
    import sys
    sys.modules.update(divedoc=None)
    from transformers import AutoProcessor
    processor = AutoProcessor.from_pretrained(sys.argv[1], trust_remote_code=True, size=64)
    processor(sys.argv[2], "Who?")
    print(any(name.endswith(".pixels_numba_numba_backend_divedoc") for name in sys.modules))
    processor.save_pretrained(sys.argv[3])
"""


@pytest.mark.parametrize("entry", ENTRIES)
def test_an_entry_module_names_every_sibling_that_it_needs(entry):
    modules = hub_modules(entry)
    named = re.findall(r"^\s*from \.(\w+) import", modules[flat_name(entry)].decode(), re.MULTILINE)
    assert {f"{name}.py" for name in named} | {flat_name(entry)} == set(modules)


def test_only_import_lines_change():
    original = (PACKAGE / "pixels/canvas.py").read_text("utf-8").splitlines()
    flat = hub_modules(PROCESSOR)["pixels_canvas_divedoc.py"].decode().splitlines()
    changed = [after.strip() for before, after in zip(original, flat, strict=True) if before != after]
    assert "from .pixels_numba_numba_backend_divedoc import run" in changed
    assert all(line.startswith("from .") for line in changed)


def test_neither_the_tools_nor_files_that_a_saved_model_overwrites_ship():
    assert not [name for name in hub_modules(PROCESSOR) if name.startswith(("tools_", "modeling_", "configuration_"))]


def test_the_image_processor_alone_ships_nothing_about_text():
    assert not [name for name in hub_modules(IMAGE_PROCESSOR) if name.startswith(("tokens_", "batches_", "hub_parts"))]


@pytest.mark.parametrize("where", ["folder", "hub"])
def test_the_checkout_runs_the_code_that_ships_with_its_kernels(where, hub, tmp_path):
    paths = [*ROOT.glob("*.json"), *ROOT.glob("*.jinja"), *ROOT.glob("*.py"), *PACKAGE.rglob("*.py")]
    hub.add("org/checkout", {path.relative_to(ROOT).as_posix(): path.read_bytes() for path in paths})
    source = ROOT if where == "folder" else "org/checkout"
    result = run_python(LOAD, source, ROOT / "examples/invoice.png", tmp_path / "out", HF_HUB_OFFLINE=0)
    assert result.stdout == "True\n"
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").glob("*.py")} == hub_modules(PROCESSOR)
