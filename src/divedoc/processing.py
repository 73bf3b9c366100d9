"""The processor of DIVE-Doc: pages, questions, conversations and word labels in; tensors out; answers back.

This file is the front. Each method names its options, and hands over to the module that does the job.
"""

import os
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from transformers import BatchFeature, PreTrainedModel, PreTrainedTokenizerFast, ProcessorMixin, StoppingCriteriaList
from transformers.image_processing_utils import BaseImageProcessor
from transformers.utils import ModelOutput

from .base.errors import naming
from .base.limits import MAX_ROW_PAGES
from .base.options import ACCESS_NAMES, take, ungroup
from .base.settings import SETTING_NAMES, Size
from .base.tensors import Numbers, listed
from .base.threads import fork_safe
from .batches.batch import LABELS, batch_rows, labels_if_answered, make_batch, token_tensors
from .batches.call import Call
from .batches.chat import Chat, choose_template, take_variables
from .batches.messages import ChatMessage, is_message
from .batches.pairing import question_examples
from .datasets.collator import Collator
from .datasets.content import ContentKind
from .generation.answering import Answer, answer_documents, pair_documents
from .generation.decoding import Inputs, answer_text, new_ids, prompt_ids, without_ignored
from .generation.fields import split_fields
from .generation.page_generator import BATCH_SIZE, PageGenerator
from .generation.stopping import StopList, Stops, StopWords
from .generation.structures import json2token, token2json
from .hub.cases import check_cases
from .hub.fingerprints import SavedFingerprints, behaviour_settings, fingerprints_to_save, verify
from .hub.names import FORMAT_VERSION
from .hub.parts import processor_files, read_config, read_tokenizer
from .hub.pickling import Portable
from .hub.pins import PINS
from .hub.repo import HUB_OPTIONS, Repo
from .hub.save import IDENTITY, check_not_subclass, save_and_push, write_processor
from .image_processing import DIVEdocImageProcessor
from .model.check import ModelOrConfig, check_model
from .pages.documents import Document, Images, PageNumbers, PageSource, open_document
from .pixels.plan import Plan
from .regions.codec import CodecPath
from .regions.drawing import draw_regions
from .regions.loc_tokens import Region, decode_regions, region_plan
from .regions.masks import Mask, draw_masks
from .regions.parsing import Regions, boxed_regions, encode_regions
from .tagging.entities import Entity, decode_entities, segmentation_tags
from .tagging.word_batches import WordLists, make_word_batch, word_examples
from .tagging.words import Boxes, LabelNames, Tagger, Tags
from .tokens.conversation import CHAT_TEMPLATE, Templates
from .tokens.marks import Texts, as_texts, expand_image_tokens
from .tokens.tokenizer import PREFERENCES, adopt_tokenizer, vocabulary_name
from .tokens.vocabulary import IMAGE_TOKEN, Vocabulary

# What transformers passes to a processor's loader, some of it meant for the model. None of it bears on this one.
IGNORED_KWARGS = {
    "trust_remote_code", "code_revision", "use_fast", "backend", "_from_auto", "_commit_hash", "name_or_path",
    "resume_download", "dtype", "torch_dtype", "device_map", "attn_implementation",
}  # fmt: skip


class DIVEdocProcessor(Portable, ProcessorMixin):
    """Gives the tensors that DIVE-Doc was trained on, bit for bit, on every supported library version.

    `image_processor` is ours, or a stock Donut or SigLIP one with an `image_seq_length`. Neither it nor the
    tokenizer is changed. `region_frame` says what loc tokens are fractions of: the "page", or the whole "canvas".
    """

    attributes = ["image_processor", "tokenizer"]
    image_processor_class = "AutoImageProcessor"
    tokenizer_class = "AutoTokenizer"
    _auto_class = "AutoProcessor"

    image_token = IMAGE_TOKEN
    segmentation_tags = staticmethod(segmentation_tags)
    split_fields = staticmethod(split_fields)
    json2token = staticmethod(json2token)
    token2json = staticmethod(token2json)
    decode_entities = staticmethod(decode_entities)

    # What messages may read. They belong to a deployment, so they are never saved.
    image_root: str | os.PathLike[str] | None = None
    allowed_hosts: str | Iterable[str] = ()
    page_limit: int = MAX_ROW_PAGES

    _saved_fingerprints: SavedFingerprints | None = None

    def __init__(
        self,
        image_processor: BaseImageProcessor | None = None,
        tokenizer: PreTrainedTokenizerFast | None = None,
        chat_template: Templates = None,
        region_frame: str = "page",
    ) -> None:
        image_processor, tokenizer = DIVEdocImageProcessor.adopt(image_processor), adopt_tokenizer(tokenizer)
        super().__init__(image_processor, tokenizer, chat_template=chat_template or CHAT_TEMPLATE)
        self.region_frame = region_frame
        self._region_plan((1, 1))  # refuses an unknown frame

    def __setattr__(self, name: str, value: object) -> None:
        """A part that is assigned later is taken in as the constructor takes it."""
        adopt = {"image_processor": DIVEdocImageProcessor.adopt, "tokenizer": adopt_tokenizer}.get(name)
        super().__setattr__(name, adopt(value) if adopt else value)

    def __call__(
        self,
        images: Images = None,
        text: Texts | None = None,
        suffix: Texts | None = None,
        **kwargs: Any,
    ) -> BatchFeature:
        """Encode pages with their questions and, for training, the answers in `suffix`.

        >>> inputs = processor(page, "What is the total?", suffix="$9.50", return_tensors="pt")
        >>> {name: tuple(tensor.shape) for name, tensor in inputs.items()}  # doctest: +ELLIPSIS
        {'input_ids': (1, 4122), ..., 'labels': (1, 4122), 'pixel_values': (1, 3, 2048, 2048)}
        """
        options = ungroup({"suffix": suffix, **kwargs})
        suffix, add_special_tokens = options.pop("suffix"), options.pop("add_special_tokens", None) in (None, True)
        call = Call.of(self, options)
        rows = batch_rows(question_examples(images, text, suffix, add_special_tokens), call)
        return make_batch(rows, call, labels_if_answered(rows) if suffix is None else LABELS)

    def answer(
        self,
        model: PreTrainedModel,
        images: Images,
        questions: Texts,
        *,
        max_new_tokens: int | None = None,
        stop_words: StopList = (),
        batch_size: int = BATCH_SIZE,
        split_long_pages: bool = True,
        **generate_options: Any,
    ) -> list[Answer]:
        """Ask each question of each page, and give the most confident answer to each, with its page.

        The images are one document. A nested list gives each question its own. A very long page is asked in parts.
        """
        options: dict[str, Any] = {"max_new_tokens": max_new_tokens, "stop_words": stop_words, "batch_size": batch_size}
        generator = PageGenerator(self, model, split_long_pages=split_long_pages, **options, **generate_options)
        documents = pair_documents(images, as_texts(questions, "questions"), generator.call)
        return fork_safe(partial(answer_documents, generator, documents))

    def load_pages(
        self,
        source: PageSource,
        pages: PageNumbers = None,
        password: str | None = None,
        *,
        image_root: str | os.PathLike[str] | None = None,
        allowed_hosts: str | Iterable[str] | None = None,
    ) -> Document:
        """A lazy sequence of upright RGB images. `pages` is a number, a slice or several numbers, counted from 0."""
        call = Call.of(self, {"image_root": image_root, "allowed_hosts": allowed_hosts})
        with naming("the call"):
            source = call.access.confine(source)
        return open_document(source, call.settings, call.access, pages, password)

    def apply_chat_template(
        self,
        conversation: Sequence[ChatMessage] | Sequence[Sequence[ChatMessage]],
        chat_template: str | None = None,
        *,
        tokenize: bool = False,
        return_dict: bool = False,
        return_assistant_tokens_mask: bool = False,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        **kwargs: Any,
    ) -> str | list[str] | Numbers | BatchFeature:
        """Render or encode one conversation or a list of them. Takes the call's options too, `images` among them."""
        options = ungroup(kwargs)
        options.pop("add_special_tokens", None)  # The template places them, and they are never doubled.
        images, template = options.pop("images", None), choose_template(self.chat_template, chat_template)
        chat = Chat(
            self.tokenizer, template, add_generation_prompt, continue_final_message, take_variables(template, options)
        )
        call = Call.of(self, options)
        members = listed(conversation) or []
        batched = bool(members) and not is_message(members[0])
        chats = members if batched else [conversation]
        if return_assistant_tokens_mask and not (tokenize and return_dict):
            raise ValueError("return_assistant_tokens_mask needs tokenize=True and return_dict=True")
        if not tokenize:
            texts = chat.texts(chats, images)
            return texts if batched else texts[0]
        rows = batch_rows(chat.examples(chats, images, call.access), call)
        if not return_dict:
            return token_tensors(rows, call, {})["input_ids"]
        labels = {} if add_generation_prompt else labels_if_answered(rows)  # `generate` takes no labels.
        masks = {"assistant_masks": 0} if return_assistant_tokens_mask else {}
        return make_batch(rows, call, {**labels, **masks})

    def collator(
        self,
        image_root: str | Path | None = None,
        max_length: int | None = None,
        max_pages: int | None = None,
        **options: Any,
    ) -> Collator:
        """A picklable function from a list of dataset rows to a batch. docs/training.md lists the further options."""
        return Collator(self, image_root=image_root, max_length=max_length, max_pages=max_pages, **options)

    def expand_image_tokens(self, input_ids: Numbers, labels: Numbers | None = None) -> tuple[Numbers, Numbers | None]:
        """Widen each image token to a page's worth, with -100 as their labels. Takes one row or a batch."""
        return expand_image_tokens(input_ids, labels, self.image_token_id, self.image_seq_length)

    def stopping_criteria(self, stop_words: StopList, inputs: Inputs) -> StoppingCriteriaList:
        """For `generate`: ends each row once what follows its prompt holds one of the strings or token-id lists."""
        stops = Stops.parse(Vocabulary(self.tokenizer), stop_words)
        return StoppingCriteriaList([StopWords(stops, prompt_ids(inputs).shape[1])])

    def decode_answers(
        self,
        sequences: Numbers | ModelOutput,
        inputs: Inputs,
        stop_words: StopList = (),
        skip_special_tokens: bool = True,
    ) -> list[str]:
        """The new text of each generated row, up to its first stop or EOS, with loc and seg tokens kept."""
        stops = Stops.parse(Vocabulary(self.tokenizer), stop_words)
        rows = new_ids(sequences, prompt_ids(inputs))
        return [answer_text(ids, stops, skip_special_tokens=skip_special_tokens) for ids in rows]

    def decode(self, token_ids: Numbers | int, *args: Any, **kwargs: Any) -> str:
        return self.tokenizer.decode(without_ignored(token_ids), *args, **kwargs)

    def batch_decode(self, sequences: Numbers, *args: Any, **kwargs: Any) -> list[str]:
        return self.tokenizer.batch_decode(without_ignored(sequences), *args, **kwargs)

    def encode_words(
        self,
        words: WordLists,
        tags: Tags | Collection[Tags] | None = None,
        *,
        images: Images = None,
        text: Texts | None = None,
        boxes: Boxes | Collection[Boxes] | None = None,
        label2id: LabelNames | None = None,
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
        call = Call.of(self, kwargs)
        tagger = Tagger.parse(label2id, label_all_tokens, separator, stride)
        examples = word_examples(words, tags, boxes, text, images, tagger, call.options.max_length)
        return make_word_batch([example.text for example in examples], batch_rows(examples, call), call)

    def encode_regions(self, regions: Regions, page_size: Size, codec: CodecPath = None) -> str:
        """Boxes and masks on the upright page, as loc and seg tokens. `codec` is a path, by default the pinned one's.

        >>> processor.encode_regions([{"box": (100, 50, 400, 100), "label": "total"}], page_size=(1000, 500))
        '<loc0102><loc0102><loc0205><loc0409> total'
        """
        return encode_regions(regions, self._region_plan(page_size), codec)

    def decode_regions(self, text: str, page_size: Size) -> list[Region]:
        """The well-formed regions in an answer, with boxes in pixels of the upright page."""
        plan = self._region_plan(page_size)
        return decode_regions(text, plan.to_page, plan.page, (self.tokenizer.eos_token, self.tokenizer.pad_token))

    def decode_masks(self, regions: Regions | str, page_size: Size, codec: CodecPath = None) -> np.ndarray:
        """Booleans of shape (regions, height, width), on the upright page. Takes an answer's text too."""
        plan = self._region_plan(page_size)
        if isinstance(regions, str):
            return draw_masks(self.decode_regions(regions, page_size), plan, codec)
        with naming("the list of regions"):
            return draw_masks(boxed_regions(regions, plan.page), plan, codec)

    def draw_regions(self, page: PageSource, regions: Regions, masks: Iterable[Mask] | None = None) -> Image.Image:
        """A copy of the upright page with the regions' or entities' boxes, labels and masks on it."""
        document = self.load_pages(page)
        if len(document) != 1:
            raise ValueError(f"{document.name} has {len(document)} pages; pick one with load_pages(source, pages=...)")
        picture = document[0]
        size = document.page_size(0) if document.is_pdf else picture.size
        with naming("the list of regions"):
            return draw_regions(picture, size, boxed_regions(regions, size), masks)

    def verify(self, cases: str | os.PathLike[str] | None = None) -> None:
        """Raise ValueError unless this installation reproduces the fingerprints, and the recorded `cases`."""
        if cases is not None:
            check_cases(self, Path(cases))
        verify(self, self._saved_fingerprints)

    def check_model(self, model: ModelOrConfig) -> None:
        """Raise ValueError unless a model or config fits in image token, vocabulary, page size and token count."""
        call = Call.of(self, {})
        check_model(model, call.prompt_format, call.settings, self.vocabulary_name)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> DIVEdocProcessor:
        """Load from a folder or a Hub repo. Besides the Hub's options, any setting can be given to override it."""
        repo = Repo(pretrained_model_name_or_path, **take(kwargs, *HUB_OPTIONS))
        image_settings, preferences = take(kwargs, *SETTING_NAMES, "image_seq_length"), take(kwargs, *PREFERENCES)
        parts = take(kwargs, "image_processor", "tokenizer", "chat_template", "region_frame")
        access = take(kwargs, *ACCESS_NAMES)
        # `pipeline` passes the model's options on too.
        if (unknown := kwargs.keys() - IGNORED_KWARGS) and "_from_pipeline" not in kwargs:
            raise TypeError(f"from_pretrained got unknown options: {', '.join(sorted(unknown))}")
        config = read_config(repo)
        length = {name: value for name, value in image_settings.items() if name == "image_seq_length"}
        stored = {
            "image_processor": DIVEdocImageProcessor.from_dict(length | config["image_processor"]),
            "tokenizer": read_tokenizer(repo),
            "chat_template": config.get("chat_template"),
            "region_frame": config.get("region_frame", "page"),
        }
        processor = cls(**stored)
        saved = (
            SavedFingerprints(config["fingerprints"], behaviour_settings(processor))
            if "fingerprints" in config
            else None
        )
        processor = cls(**stored | parts) if parts else processor
        if image_settings:
            processor.image_processor = processor.image_processor.from_dict(
                processor.image_processor.to_dict(), **image_settings
            )
        for name, value in preferences.items():
            setattr(processor.tokenizer, name, value)
        for name, value in access.items():
            setattr(processor, name, value)
        processor._saved_fingerprints = saved
        return processor

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any
    ) -> list[str]:
        """Write the settings, vocabulary, code and fingerprints, so that the folder loads offline anywhere."""
        write = partial(write_processor, files=self.files())
        return save_and_push(self, write, Path(save_directory), push_to_hub, kwargs)

    def files(self, **notes: object) -> dict[str, bytes]:
        """What `save_pretrained` writes, by file name. `notes` are added to the config."""
        check_not_subclass(self, DIVEdocProcessor)
        check_not_subclass(self.image_processor, DIVEdocImageProcessor)
        config = self.to_dict() | {"fingerprints": fingerprints_to_save(self, self._saved_fingerprints)} | notes
        return processor_files(config, self.tokenizer, self.chat_template)

    def to_dict(self, legacy_serialization: bool = False) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            **IDENTITY,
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
        self, generated_outputs: Numbers, skip_special_tokens: bool = True, **kwargs: Any
    ) -> list[str]:
        return self.batch_decode(generated_outputs, skip_special_tokens=skip_special_tokens, **kwargs)

    def _get_num_multimodal_tokens(self, image_sizes: Sequence[Size] | None = None, **kwargs: object) -> object:
        from transformers.processing_utils import MultiModalData  # It is not public, so loading must not depend on it.

        if image_sizes is None:
            return MultiModalData()
        return MultiModalData(
            num_image_tokens=[self.image_seq_length] * len(image_sizes), num_image_patches=[1] * len(image_sizes)
        )

    Answer, Region, Entity, ContentKind = Answer, Region, Entity, ContentKind  # for those who hold only the processor

    def __repr__(self) -> str:
        width, height = self.image_processor.settings().size
        return (
            f"DIVEdocProcessor(vocabulary={self.vocabulary_name!r}, height={height}, width={width}, "
            f"image_seq_length={self.image_seq_length})"
        )

    def _region_plan(self, page_size: Size) -> Plan:
        return region_plan(page_size, self.region_frame, self.image_processor.settings())
