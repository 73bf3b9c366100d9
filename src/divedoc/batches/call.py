"""All that one call needs: the processor's current settings, overridden by the call's options."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from transformers import ProcessorMixin
from transformers.image_processing_utils import BaseImageProcessor

from ..base.limits import check_count
from ..base.options import Options, parse_options
from ..base.settings import Settings
from ..sources.access import Access
from ..tokens.segments import PromptFormat
from ..tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class Call:
    prompt_format: PromptFormat
    image_processor: BaseImageProcessor
    settings: Settings
    options: Options
    access: Access
    region_frame: str

    @classmethod
    def of(cls, processor: ProcessorMixin, given: Mapping[str, object]) -> Call:
        check_count("image_seq_length", processor.image_seq_length)
        options = parse_options(given, processor.tokenizer)
        return cls(
            PromptFormat(Vocabulary(processor.tokenizer), processor.image_seq_length),
            processor.image_processor,
            processor.image_processor.settings(**options.image),
            options,
            access_of(processor, options.image_root, options.allowed_hosts, options.page_limit),
            processor.region_frame,
        )


def access_of(
    processor: ProcessorMixin,
    image_root: str | os.PathLike[str] | None,
    allowed_hosts: str | Iterable[str] | None,
    page_limit: int | None = None,
) -> Access:
    return Access.parse(
        processor.image_root if image_root is None else image_root,
        processor.allowed_hosts if allowed_hosts is None else allowed_hosts,
        processor.page_limit if page_limit is None else page_limit,
    )
