"""The processor of DIVE-Doc. Names are imported at first use, so that the command line starts without torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .embedded import embedded_processor
    from .entities_divedoc import Entity
    from .grounding_divedoc import Region
    from .image_processing_divedoc import DIVEdocImageProcessor
    from .modeling_stub import StubForConditionalGeneration, StubForTokenClassification
    from .processing_divedoc import DIVEdocProcessor, get_processor
    from .records_divedoc import ContentKind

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


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'divedoc' has no attribute {name!r}")
    module = (
        "modeling_stub"
        if name.startswith("Stub")
        else "embedded"
        if name == "embedded_processor"
        else "processing_divedoc"
    )
    return getattr(import_module(f".{module}", __name__), name)
