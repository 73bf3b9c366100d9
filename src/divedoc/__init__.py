"""The processor of DIVE-Doc. Names are imported at first use, so that the command line starts without torch."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .datasets.content import ContentKind
    from .embedded import embedded_processor
    from .generation.answering import Answer
    from .image_processing import DIVEdocImageProcessor
    from .model.modeling_dive import DIVEdocForConditionalGeneration, DIVEdocForTokenClassification
    from .model.modeling_stub import StubForConditionalGeneration, StubForTokenClassification
    from .processing import DIVEdocProcessor
    from .published import get_processor
    from .regions.loc_tokens import Region
    from .tagging.entities import Entity
    from .tools.jobs.scoring import anls, field_f1

__all__ = [
    "Answer",
    "ContentKind",
    "DIVEdocForConditionalGeneration",
    "DIVEdocForTokenClassification",
    "DIVEdocImageProcessor",
    "DIVEdocProcessor",
    "Entity",
    "Region",
    "StubForConditionalGeneration",
    "StubForTokenClassification",
    "anls",
    "embedded_processor",
    "field_f1",
    "get_processor",
]
_HOMES = {
    "DIVEdocForConditionalGeneration": "model.modeling_dive",
    "DIVEdocForTokenClassification": "model.modeling_dive",
    "StubForConditionalGeneration": "model.modeling_stub",
    "StubForTokenClassification": "model.modeling_stub",
    "anls": "tools.jobs.scoring",
    "embedded_processor": "embedded",
    "field_f1": "tools.jobs.scoring",
    "get_processor": "published",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'divedoc' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES.get(name, 'processing')}", __name__), name)
