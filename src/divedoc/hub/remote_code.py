"""The modules of a saved processor, which lie side by side. `flatten.py` makes them, and runs this file by its path."""

import importlib
import re
from collections.abc import Callable
from pathlib import Path

PROCESSOR, IMAGE_PROCESSOR = "processing", "image_processing"


def remote_code(entry: str) -> dict[str, bytes]:
    """The files that an entry module needs. A flat copy gives its own, so that every save has the same bytes."""
    if not __file__.endswith("_divedoc.py"):  # An import line would make the flattening part of the remote code.
        return importlib.import_module(".flatten", __package__).hub_modules(entry)
    sources = reachable(f"{entry}_divedoc.py", lambda name: Path(__file__).with_name(name).read_text("utf-8"))
    return {name: source.encode() for name, source in sources.items()}


def reachable(entry: str, read: Callable[[str], str]) -> dict[str, str]:
    """A flat module and all that it imports, directly or not, by file name."""
    sources, waiting = {}, [entry]
    while waiting:
        name = waiting.pop()
        if name not in sources:
            sources[name] = read(name)
            waiting += [f"{module}.py" for module in re.findall(r"(?m)^ *from \.+([\w.]+) import ", sources[name])]
    return dict(sorted(sources.items()))
