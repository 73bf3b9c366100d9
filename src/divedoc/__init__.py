"""The processor of DIVE-Doc. Names are imported at first use, so that the command line starts without torch."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .batches.content import ContentKind
    from .embedded import embedded_processor
    from .image_processing import DIVEdocImageProcessor
    from .model.modeling_stub import StubForConditionalGeneration, StubForTokenClassification
    from .processing import DIVEdocProcessor, get_processor
    from .tasks.regions import Region
    from .tasks.tagging import Entity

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
    "StubForConditionalGeneration": "model.modeling_stub",
    "StubForTokenClassification": "model.modeling_stub",
    "embedded_processor": "embedded",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'divedoc' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES.get(name, 'processing')}", __name__), name)
