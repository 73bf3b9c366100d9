"""All that one call needs: the processor's current settings, overridden by the call's options."""

from collections.abc import Mapping
from dataclasses import dataclass

from transformers import ProcessorMixin
from transformers.image_processing_utils import BaseImageProcessor

from ..base.limits import check_count
from ..base.options import ACCESS_NAMES, Options, parse_options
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
            Access.parse(**{name: getattr(processor, name) for name in ACCESS_NAMES} | options.access),
            processor.region_frame,
        )
