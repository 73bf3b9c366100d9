"""The versions that a report of drift must name."""

import platform
from importlib import metadata

LIBRARIES = ("transformers", "tokenizers", "pillow", "numpy", "torch", "numba")


def library_versions(*more: str) -> str:
    names = (*LIBRARIES, *more)
    return ", ".join([f"Python {platform.python_version()}", *(f"{name} {_version(name)}" for name in names)])


def _version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "absent"
