"""Lets `AutoProcessor` load this checkout. The real class is in src/divedoc/processing.py.

transformers runs only modules that lie side by side, so this flattens the package, as a save does, and loads that.
"""

import hashlib
import runpy
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from transformers.dynamic_module_utils import get_class_from_dynamic_module


class DIVEdocProcessor:
    @classmethod
    def register_for_auto_class(cls) -> None:
        pass

    @classmethod
    def from_pretrained(cls, source: str | Path, **options: Any) -> Any:
        root = Path(source)
        if not root.is_dir():
            hub = {name: options[name] for name in ("token", "cache_dir", "local_files_only") if name in options}
            commit = Path(__file__).parent.name  # transformers caches a repo's modules in a folder of that name.
            root = Path(snapshot_download(str(source), revision=commit, allow_patterns="src/divedoc/*.py", **hub))
        modules = runpy.run_path(str(root / "src/divedoc/hub/flatten.py"))["hub_modules"]("processing")
        with tempfile.TemporaryDirectory() as scratch:
            # Named for its content, since transformers 4 caches modules by their folder's name.
            folder = Path(scratch, f"divedoc_{hashlib.sha256(repr(modules).encode()).hexdigest()[:16]}")
            folder.mkdir()
            for name, code in modules.items():
                (folder / name).write_bytes(code)
            real = get_class_from_dynamic_module("processing_divedoc.DIVEdocProcessor", str(folder))
        return real.from_pretrained(source, **options)


def __getattr__(name: str) -> Any:
    """`AutoImageProcessor` does not say which folder it loads, so it gets the installed package's class."""
    if name != "DIVEdocImageProcessor":
        raise AttributeError(name)
    try:
        from divedoc import DIVEdocImageProcessor
    except ImportError:
        raise ImportError("on the checkout, AutoImageProcessor needs `pip install .`; or use AutoProcessor") from None
    return DIVEdocImageProcessor
