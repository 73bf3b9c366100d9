"""Flatten the package into Hub modules: transformers loads remote code only from files that lie side by side.

`pixels/plan.py` becomes `pixels_plan_divedoc.py`. Only import lines are rewritten, so line numbers hold.
It imports nothing of the package, since the checkout's `processing_divedoc.py` runs it by its path.
"""

import re
import runpy
from pathlib import Path

PROCESSOR, IMAGE_PROCESSOR, STUB = ENTRIES = "processing", "image_processing", "model.modeling_stub"
RELATIVE_IMPORT = re.compile(r"^(?P<start> *from )(?P<dots>\.+)(?P<module>[\w.]+)(?= import )", re.MULTILINE)

reachable = runpy.run_path(str(Path(__file__).with_name("remote_code.py")))["reachable"]


def flat_name(module: str, *, for_model: bool = True) -> str:
    """The model's files keep their names, under which transformers saves them with the weights.

    Where the processor needs one of them, it gets its own copy, which saving a model cannot overwrite.

    >>> flat_name("pixels.plan"), flat_name("model.modeling_stub")
    ('pixels_plan_divedoc.py', 'modeling_stub.py')
    """
    last = module.rpartition(".")[2]
    return f"{last}.py" if for_model and is_model_code(last) else f"{module.replace('.', '_')}_divedoc.py"


def is_model_code(name: str) -> bool:
    return name.startswith(("modeling_", "configuration_"))


def hub_modules(entry: str, package: Path | None = None) -> dict[str, bytes]:
    """The files that an entry module needs, from this package or another copy of it."""
    read = _flatten(package or Path(__file__).parents[1]).__getitem__
    return {name: source.encode() for name, source in reachable(flat_name(entry), read).items()}


def _flatten(package: Path) -> dict[str, str]:
    sources = {}
    for path in package.rglob("*.py"):
        parts = path.relative_to(package).with_suffix("").parts
        module, source = ".".join(parts), _with_flat_imports(path.read_text("utf-8"), parts)
        sources[flat_name(module)] = sources[flat_name(module, for_model=False)] = source
    for entry in map(flat_name, ENTRIES):
        named = {entry, *(f"{match['module']}.py" for match in RELATIVE_IMPORT.finditer(sources[entry]))}
        siblings = [name.removesuffix(".py") for name in reachable(entry, sources.__getitem__) if name not in named]
        sources[entry] += "\n\nif False:  # From a folder, transformers up to 5.0 copies only what this file names.\n"
        sources[entry] += "".join(f"    from .{name} import _\n" for name in siblings) or "    pass\n"
    return sources


def _with_flat_imports(source: str, parts: tuple[str, ...]) -> str:
    def rewrite(match: re.Match[str]) -> str:
        module = ".".join([*parts[: -len(match["dots"])], match["module"]])
        name = flat_name(module, for_model=is_model_code(parts[-1]))
        return f"{match['start']}.{name.removesuffix('.py')}"

    return RELATIVE_IMPORT.sub(rewrite, source)
