"""The processor of DIVE-Doc. Names are imported at first use, so that the command line starts without torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .embedded import embedded_processor
    from .tasks.entities import Entity
    from .tasks.regions import Region
    from .image_processing import DIVEdocImageProcessor
    from .modeling_stub import StubForConditionalGeneration, StubForTokenClassification
    from .processing import DIVEdocProcessor, get_processor
    from .batches.shapes import ContentKind

__all__ = [
    "ContentKind",
    "DIVEdocImageProcessor",
    "DIVEdocProcessor",
    "Entity",
    "Region",
    "StubForConditionalGeneration",
    "StubForTokenClassification",
    "embedded_processor",
    "get_processor",
]
_HOMES = {
    "StubForConditionalGeneration": "modeling_stub",
    "StubForTokenClassification": "modeling_stub",
    "embedded_processor": "embedded",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'divedoc' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES.get(name, 'processing_divedoc')}", __name__), name)
