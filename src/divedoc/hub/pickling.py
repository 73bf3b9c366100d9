"""Let objects that were loaded as remote code unpickle in a process, or on a machine, that never loaded the repo.

Their classes live in a package that transformers makes up at run time. So the pickle carries that package's source,
and its first instruction runs this file's `restore`, which puts the package back under the same name.
"""

import importlib
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, SupportsIndex

from transformers.dynamic_module_utils import create_dynamic_module
from transformers.utils import HF_MODULES_CACHE

REMOTE_CODE = "transformers_modules"


class Portable:
    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        reduced = super().__reduce_ex__(2)
        package, _, module = type(self).__module__.rpartition(".")
        if package != __package__ or not package.startswith(REMOTE_CODE):
            return reduced
        # AutoImageProcessor fetches only its own modules.
        entry = "processing" if Path(__file__).with_name("processing_divedoc.py").exists() else "image_processing"
        scope = {"sources": _sources(entry), "package": package, "module": module, "name": type(self).__name__}
        program = f"exec(sources[{Path(__file__).name!r}], globals()) or restore(sources, package, module, name)"
        return eval, (program, scope), reduced[2]


@cache  # A pickle stores an object once, however many others refer to it.
def _sources(entry: str) -> dict[str, bytes]:
    from .remote_code import remote_code  # Imported here, because this file also runs before its siblings are there.

    return remote_code(entry)


def restore(sources: dict[str, bytes], package: str, module: str, name: str) -> object:
    """A blank instance of a class, from the package as it is loaded here, or else from these sources."""
    if f"{package}.{module}" not in sys.modules:
        files = ModuleType("files")
        exec(sources["base_files_divedoc.py"], vars(files))
        create_dynamic_module(REMOTE_CODE)
        folder = Path(HF_MODULES_CACHE, "divedoc", files.sha256(repr((package, sources)).encode())[:32])
        # A file that is there is left alone: a new modification time would invalidate Numba's cache.
        files.write_files(folder, {file: code for file, code in sources.items() if not (folder / file).exists()})
        holder = sys.modules.setdefault(package, ModuleType(package))
        holder.__path__ = [str(folder), *getattr(holder, "__path__", ())]
        importlib.invalidate_caches()
    cls = getattr(importlib.import_module(f"{package}.{module}"), name)
    return cls.__new__(cls)
