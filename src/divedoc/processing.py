"""The processor of DIVE-Doc: pages, questions, conversations and word labels in; tensors out; answers back.

This file is the front. Each method names its options, and hands over to the module that does the job.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transformers import BatchFeature, ProcessorMixin, StoppingCriteriaList
from transformers.processing_utils import MultiModalData

from .batches.batch import Batcher, pair
from .batches.chat import Chat
from .model.check import check_model
from .batches.collator import Collator
from .tokens.messages import CHAT_TEMPLATE, is_message
from .pages.documents import Pages, open_pages, open_rows
from .tasks.entities import Entity, decode_entities
from .hub.fingerprints import Record, behaviour_settings, fingerprints_to_save, verify
from .tasks.stopping import Stops, StopWords, decode_answers, expand_image_tokens, prompt_ids, split_fields
from .pixels.plan import Plan, region_plan
from .tasks.regions import Region, decode_regions, encode_regions
from .image_processing import DIVEdocImageProcessor
from .limits import check_count, each_row, naming
from .options import parse_options, ungroup
from .hub.pickling import Portable
from .batches.shapes import ContentKind
from .hub.repo import FORMAT_VERSION, HUB_OPTIONS, Repo
from .tokens.segments import Builder
from .settings import IMAGE_SEQ_LENGTH, SETTING_NAMES
from .hub.save import processor_files, write_files
from .tokens.words import Tagger, Words, segmentation_tags, split_documents
from .tokens.tokenizer import PREFERENCES, adopt_tokenizer, read_tokenizer, vocabulary_name
from .hub.pins import PINS, pinned_image_settings, pinned_tokenizer
from .tokens.vocabulary import IMAGE_TOKEN, Vocabulary, signature

# What transformers passes to every processor's loader and saver. None of it bears on this one.
IDLE_ON_LOAD = {"trust_remote_code", "code_revision", "use_fast", "backend", "_from_auto", "_commit_hash"}
IDLE_ON_SAVE = {"max_shard_size", "safe_serialization", "save_jinja_files", "legacy_serialization"}


class DIVEdocProcessor(Portable, ProcessorMixin):
    """Gives the tensors that DIVE-Doc was trained on, bit for bit, on every supported library version.

    `image_processor` is ours or a stock Donut one with an `image_seq_length`. Neither it nor the tokenizer is changed.
    `region_frame` says what loc tokens are fractions of: the "page", or the letterboxed "canvas".
    """

    attributes = ["image_processor", "tokenizer"]
    image_processor_class = "AutoImageProcessor"
    tokenizer_class = "AutoTokenizer"
    _auto_class = "AutoProcessor"

    image_token = IMAGE_TOKEN
    segmentation_tags = staticmethod(segmentation_tags)
    split_fields = staticmethod(split_fields)
    decode_entities = staticmethod(decode_entities)

    _snapshot: Vocabulary | None = None
    _record: Record | None = None

    def __init__(
        self,
        image_processor: Any = None,
        tokenizer: Any = None,
        chat_template: str | None = None,
        region_frame: str = "page",
    ) -> None:
        image_processor = DIVEdocImageProcessor.adopt(image_processor)
        super().__init__(image_processor, adopt_tokenizer(tokenizer), chat_template=chat_template or CHAT_TEMPLATE)
        self.region_frame = region_frame
        self._region_plan((1, 1))  # refuses an unknown frame

    def __call__(self, images: Any = None, text: Any = None, suffix: Any = None, **kwargs: Any) -> BatchFeature:
        """Encode pages with their questions and, for training, the answers in `suffix`.

        >>> inputs = processor(page, "What is the total?", suffix="$9.50", return_tensors="pt")
        >>> {name: tuple(tensor.shape) for name, tensor in inputs.items()}  # doctest: +ELLIPSIS
        {'input_ids': (1, 4122), ..., 'labels': (1, 4122), 'pixel_values': (1, 3, 2048, 2048)}
        """
        kwargs = ungroup({"suffix": suffix, **kwargs})
        suffix, add_special_tokens = kwargs.pop("suffix"), kwargs.pop("add_special_tokens", None) in (None, True)
        return self._batcher(kwargs).questions(images, text, suffix, add_special_tokens=add_special_tokens)

    def load_pages(self, source: Any, pages: Any = None, password: str | None = None) -> Pages:
        """A lazy sequence of upright RGB images. `pages` is a number, a slice or several numbers, counted from 0."""
        return open_pages(source, self.image_processor.settings(), pages, password)

    def apply_chat_template(
        self,
        conversation: Sequence[Any],
        chat_template: str | None = None,
        *,
        tokenize: bool = False,
        return_dict: bool = False,
        return_assistant_tokens_mask: bool = False,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Render or encode one conversation or a list of them. Takes the call's options too, `images` among them."""
        kwargs = ungroup(kwargs)
        kwargs.pop("add_special_tokens", None)  # The template places them, and they are never doubled.
        images, template = kwargs.pop("images", None), chat_template or self.chat_template or CHAT_TEMPLATE
        chat = Chat(self._batcher(kwargs), template, add_generation_prompt, continue_final_message)
        batched = isinstance(conversation, (list, tuple)) and len(conversation) and not is_message(conversation[0])
        chats = conversation if batched else [conversation]
        if return_assistant_tokens_mask and not (tokenize and return_dict):
            raise ValueError("return_assistant_tokens_mask needs tokenize=True and return_dict=True")
        if not tokenize:
            texts = chat.texts(chats, images)
            return texts if batched else texts[0]
        batch = chat.batch(chats, images, assistant_masks=return_assistant_tokens_mask, pixels=return_dict)
        return batch if return_dict else batch["input_ids"]

    def collator(
        self,
        image_root: str | Path | None = None,
        max_length: int | None = None,
        max_pages: int | None = None,
        **options: Any,
    ) -> Collator:
        """A picklable function from a list of dataset rows to a batch. `Collator` lists the further options."""
        return Collator(self, image_root, max_length, max_pages, **options)

    def expand_image_tokens(self, input_ids: Any, labels: Any = None) -> tuple[Any, Any]:
        """Widen each image token to a page's worth, with -100 as their labels. Takes one row or a batch."""
        return expand_image_tokens(input_ids, labels, self.image_token_id, self.image_seq_length)

    def stopping_criteria(self, stop_words: Any, inputs: Any) -> StoppingCriteriaList:
        """For `generate`: ends each row once what follows its prompt holds one of the strings or token-id lists."""
        return StoppingCriteriaList(
            [StopWords(Stops.parse(self._vocabulary(), stop_words), prompt_ids(inputs).shape[1])]
        )

    def decode_answers(self, sequences: Any, inputs: Any, stop_words: Any = ()) -> list[str]:
        """The new text of each generated row, up to its first stop or EOS, with loc and seg tokens kept."""
        return decode_answers(Stops.parse(self._vocabulary(), stop_words), sequences, prompt_ids(inputs))

    def encode_words(
        self,
        words: Any,
        tags: Any = None,
        *,
        images: Any = None,
        text: Any = None,
        boxes: Any = None,
        label2id: Any = None,
        label_all_tokens: bool = False,
        separator: str = " ",
        stride: int | None = None,
        **kwargs: Any,
    ) -> BatchFeature:
        """Encode one document or a batch for token classification. `max_length` with `stride` gives windows.

        >>> inputs = processor.encode_words(["Total", "9.50"], ["O", "B-SUM"], label2id={"O": 0, "B-SUM": 1})
        >>> processor.decode_entities(inputs["labels"], inputs, {0: "O", 1: "B-SUM"})
        [[Entity(label='SUM', text='9.50', start=1, end=2, box=None)]]
        """
        batcher = self._batcher(kwargs)
        tagger = Tagger.parse(label2id, label_all_tokens=label_all_tokens, separator=separator, stride=stride)
        words, tags, boxes, prompts = split_documents(words, tags, boxes, text)
        documents = each_row(lambda words, boxes: Words.parse(words, boxes, separator), words, boxes)
        pages = open_rows(pair(images, [""] * len(documents)), batcher.settings)
        return batcher.words(tagger, documents, tags, prompts, pages)

    def encode_regions(self, regions: Sequence[Any], page_size: tuple[int, int]) -> str:
        """
        >>> processor.encode_regions([{"box": (100, 50, 400, 100), "label": "total"}], page_size=(1000, 500))
        '<loc0102><loc0102><loc0205><loc0409> total'
        """
        plan = self._region_plan(page_size)
        with naming("the list of regions"):
            return encode_regions(regions, plan.to_canvas)

    def decode_regions(self, text: str, page_size: tuple[int, int]) -> list[Region]:
        """The well-formed regions in an answer, with boxes in pixels of the upright page."""
        plan = self._region_plan(page_size)
        return decode_regions(text, plan.to_page, plan.page, (self.tokenizer.eos_token, self.tokenizer.pad_token))

    def verify(self) -> None:
        """Raise ValueError unless this installation reproduces the recorded fingerprints."""
        verify(self, self._record)

    def check_model(self, model: Any) -> None:
        """Raise ValueError unless a model or config fits in image token, vocabulary, page size and token count."""
        batcher = self._batcher({})
        check_model(model, batcher.builder, batcher.settings.size, self.vocabulary_name)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> DIVEdocProcessor:
        """Load from a folder or a Hub repo. Besides the Hub's options, any setting can be given to override it."""

        def take(*names: str) -> dict[str, Any]:
            return {name: value for name in names if (value := kwargs.pop(name, None)) is not None}

        repo = Repo(os.fspath(pretrained_model_name_or_path), take(*HUB_OPTIONS))
        image_settings, preferences = take(*SETTING_NAMES, "image_seq_length"), take(*PREFERENCES)
        parts = take("image_processor", "tokenizer", "chat_template", "region_frame")
        # `pipeline` passes the model's options on too.
        if (unknown := kwargs.keys() - IDLE_ON_LOAD) and "_from_pipeline" not in kwargs:
            raise TypeError(f"from_pretrained got unknown options: {', '.join(sorted(unknown))}")
        config = repo.config()
        stored = {
            "image_processor": DIVEdocImageProcessor.from_dict(config["image_processor"]),
            "tokenizer": read_tokenizer(repo),
            "chat_template": config.get("chat_template"),
            "region_frame": config.get("region_frame", "page"),
        }
        processor = cls(**stored)
        record = Record(config["fingerprints"], behaviour_settings(processor)) if "fingerprints" in config else None
        processor = cls(**stored | parts) if parts else processor
        if image_settings:
            processor.image_processor = DIVEdocImageProcessor.from_dict(
                processor.image_processor.to_dict(), **image_settings
            )
        for name, value in preferences.items():
            setattr(processor.tokenizer, name, value)
        processor._record = record
        return processor

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any
    ) -> list[str]:
        """Write the settings, vocabulary, code and fingerprints, so that the folder loads offline anywhere."""
        hub_kwargs = {name: value for name, value in kwargs.items() if name not in IDLE_ON_SAVE and value is not None}
        if not push_to_hub and (unknown := hub_kwargs.keys() - {"token"}):
            raise TypeError(f"save_pretrained got options that it does not use: {', '.join(sorted(unknown))}")
        written = write_files(Path(save_directory), self.files())
        if push_to_hub:
            self.push_to_hub(hub_kwargs.pop("repo_id", Path(save_directory).name), **hub_kwargs)
        return written

    def files(self, **notes: Any) -> dict[str, bytes]:
        """What `save_pretrained` writes, by file name. `notes` are added to the config."""
        config = self.to_dict() | {"fingerprints": fingerprints_to_save(self, self._record)} | notes
        return processor_files(config, self.tokenizer, self.chat_template or CHAT_TEMPLATE)

    def to_dict(self, legacy_serialization: bool = False) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "processor_class": "DIVEdocProcessor",
            "auto_map": {"AutoProcessor": "processing_divedoc.DIVEdocProcessor"},
            "image_processor": self.image_processor.to_dict(),
            "region_frame": self.region_frame,
            "upstream": PINS,
        }

    @property
    def vocabulary_name(self) -> str:
        """'embedded', the Hub tokenizer as 'REPO@COMMIT', or 'custom'."""
        return vocabulary_name(self.tokenizer)

    @property
    def image_token_id(self) -> int:
        return self.tokenizer.convert_tokens_to_ids(IMAGE_TOKEN)

    @property
    def image_seq_length(self) -> int:
        return self.image_processor.image_seq_length

    @image_seq_length.setter
    def image_seq_length(self, tokens: int) -> None:
        self.image_processor.image_seq_length = tokens

    @property
    def model_input_names(self) -> list[str]:
        return ["input_ids", "attention_mask", "token_type_ids", "labels", "pixel_values"]

    def post_process_image_text_to_text(
        self, generated_outputs: Any, skip_special_tokens: bool = True, **kwargs: Any
    ) -> list[str]:
        return self.tokenizer.batch_decode(generated_outputs, skip_special_tokens=skip_special_tokens, **kwargs)

    def _get_num_multimodal_tokens(self, image_sizes: Sequence[Any] | None = None, **kwargs: Any) -> MultiModalData:
        if image_sizes is None:
            return MultiModalData()
        return MultiModalData(
            num_image_tokens=[self.image_seq_length] * len(image_sizes), num_image_patches=[1] * len(image_sizes)
        )

    Region, Entity, ContentKind = Region, Entity, ContentKind  # for those who hold only the processor

    def __repr__(self) -> str:
        width, height = self.image_processor.settings().size
        return (
            f"DIVEdocProcessor(vocabulary={self.vocabulary_name!r}, height={height}, width={width}, "
            f"image_seq_length={self.image_seq_length})"
        )

    def __getstate__(self) -> dict[str, Any]:
        # Without the snapshot, which fills with use, `datasets` finds the same fingerprint before and after a call.
        return {name: value for name, value in vars(self).items() if name != "_snapshot"}

    def _vocabulary(self) -> Vocabulary:
        snapshot = self._snapshot
        if (
            snapshot is None
            or snapshot.tokenizer is not self.tokenizer
            or snapshot.signature != signature(self.tokenizer)
        ):
            self.tokenizer: Any = adopt_tokenizer(self.tokenizer)
            snapshot = self._snapshot = Vocabulary(self.tokenizer)
        return snapshot

    def _batcher(self, kwargs: Mapping[str, Any]) -> Batcher:
        self.image_processor: DIVEdocImageProcessor = DIVEdocImageProcessor.adopt(self.image_processor)
        check_count("image_seq_length", self.image_seq_length)
        options = parse_options(kwargs, self.tokenizer, SETTING_NAMES)
        builder = Builder(self._vocabulary(), self.image_seq_length)
        return Batcher(builder, self.image_processor.settings(**options.image), options)

    def _region_plan(self, page_size: tuple[int, int]) -> Plan:
        return region_plan(page_size, self.region_frame, self.image_processor.settings())


def get_processor(
    hf_token: str | None = None,
    img_height: int = 2048,
    img_width: int = 2048,
    img_lm_input_seq_length: int = IMAGE_SEQ_LENGTH,
) -> DIVEdocProcessor:
    """The processor of the published checkpoints, from the pinned Hub commits. PaliGemma's repo is gated."""
    tokenizer = pinned_tokenizer(token=hf_token)
    image_processor = DIVEdocImageProcessor.from_dict(
        pinned_image_settings(hf_token),
        size={"height": img_height, "width": img_width},
        image_seq_length=img_lm_input_seq_length,
    )
    return DIVEdocProcessor(image_processor, tokenizer)
