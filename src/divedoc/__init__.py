"""The processor of DIVE-Doc. Names are imported at first use, so that the command line starts without torch."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .batches.content import ContentKind
    from .embedded import embedded_processor
    from .evaluation.scoring import anls
    from .image_processing import DIVEdocImageProcessor
    from .model.modeling_dive import DIVEdocForConditionalGeneration
    from .model.modeling_stub import StubForConditionalGeneration, StubForTokenClassification
    from .processing import DIVEdocProcessor, get_processor
    from .tasks.answering import Answer
    from .tasks.tagging import Entity
    from .tokens.regions import Region

__all__ = [
    "Answer",
    "ContentKind",
    "DIVEdocForConditionalGeneration",
    "DIVEdocImageProcessor",
    "DIVEdocProcessor",
    "Entity",
    "Region",
    "StubForConditionalGeneration",
    "StubForTokenClassification",
    "anls",
    "embedded_processor",
    "get_processor",
]
_HOMES = {
    "DIVEdocForConditionalGeneration": "model.modeling_dive",
    "StubForConditionalGeneration": "model.modeling_stub",
    "StubForTokenClassification": "model.modeling_stub",
    "anls": "evaluation.scoring",
    "embedded_processor": "embedded",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'divedoc' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES.get(name, 'processing')}", __name__), name)
