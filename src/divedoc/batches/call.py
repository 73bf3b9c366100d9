"""One call's view of a processor: its parts as they stand now, with the call's options on top."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from transformers import ProcessorMixin
from transformers.image_processing_utils import BaseImageProcessor

from ..limits import check_count
from ..options import Options, parse_options
from ..pages.access import Access
from ..settings import Settings
from ..tokens.segments import PromptFormat
from ..tokens.vocabulary import vocabulary_of


@dataclass(frozen=True)
class Call:
    form: PromptFormat
    image_processor: BaseImageProcessor
    settings: Settings
    options: Options
    access: Access

    @classmethod
    def of(cls, processor: ProcessorMixin, given: Mapping[str, object]) -> Call:
        check_count("image_seq_length", processor.image_seq_length)
        options = parse_options(given, processor.tokenizer)
        return cls(
            PromptFormat(vocabulary_of(processor.tokenizer), processor.image_seq_length),
            processor.image_processor,
            processor.image_processor.settings(**options.image),
            options,
            Access.parse(options.image_root),
        )
