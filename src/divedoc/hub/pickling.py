"""Let objects that were loaded as remote code unpickle in a process, or on a machine, that never loaded the repo.

Their classes live in a package that transformers makes up at run time. So the pickle carries that package's source,
and its first instruction runs this file's `restore`, which puts the package back under the same name.
"""

from __future__ import annotations

import hashlib
import importlib
import json
import sys
import tempfile
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from transformers.dynamic_module_utils import create_dynamic_module, get_relative_import_files
from transformers.utils import HF_MODULES_CACHE

REMOTE_CODE = "transformers_modules"


@cache
def module_sources(entry: str = "processing_divedoc.py") -> dict[str, str]:
    """An entry module and all that it imports from beside it, by file name."""
    path = Path(__file__).with_name(entry)
    files = sorted({path, *map(Path, get_relative_import_files(path))})
    return {file.name: file.read_text(encoding="utf-8") for file in files}


class Portable:
    def __reduce_ex__(self, protocol: Any) -> Any:
        reduced = super().__reduce_ex__(2)
        cls = type(self)
        package, _, module = cls.__module__.rpartition(".")
        if package != __package__ or not package.startswith(REMOTE_CODE):
            return reduced
        entry = "processing_divedoc.py"
        if not Path(__file__).with_name(entry).exists():  # AutoImageProcessor fetches only its own modules.
            entry = f"{module}.py"
        scope = {"sources": module_sources(entry), "package": package, "module": module, "name": cls.__name__}
        program = f"exec(sources[{Path(__file__).name!r}], globals()) or restore(sources, package, module, name)"
        return eval, (program, scope), reduced[2]


def restore(sources: dict[str, str], package: str, module: str, name: str) -> Any:
    """A blank instance of a class, from the package as it is loaded here, or else from these sources."""
    if f"{package}.{module}" not in sys.modules:
        digest = hashlib.sha256(json.dumps([package, sources]).encode()).hexdigest()
        create_dynamic_module(REMOTE_CODE)
        folder = Path(HF_MODULES_CACHE, "divedoc", digest[:32])
        folder.mkdir(parents=True, exist_ok=True)
        for file, source in sources.items():
            if not (folder / file).exists():  # Workers start together, so each file appears whole or not at all.
                with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                    draft.write(source.encode())
                Path(draft.name).replace(folder / file)
        holder = sys.modules.setdefault(package, ModuleType(package))
        holder.__path__ = [str(folder), *getattr(holder, "__path__", ())]
        importlib.invalidate_caches()
    cls = getattr(importlib.import_module(f"{package}.{module}"), name)
    return cls.__new__(cls)
