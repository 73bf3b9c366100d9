"""Ask a model each question about each page, and keep the most confident answer."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import PreTrainedModel, ProcessorMixin, StoppingCriteriaList

from ..base.errors import InputError, each_row, naming
from ..base.limits import check_count
from ..batches.batch import batch_rows, token_tensors
from ..batches.call import Call
from ..batches.example import Example, Text
from ..pages.documents import Document, PageSource, open_document
from ..pixels.values import DTYPES
from ..tokens.marks import MarkedText
from .decoding import answer_text
from .stopping import StopList, Stops, StopWords

BATCH_SIZE = 4
MAX_NEW_TOKENS = 100


class Answer(NamedTuple):
    text: str
    confidence: float  # the geometric mean of its tokens' probabilities, EOS included
    page_index: int  # into the pages that were given
    candidates: tuple[Answer, ...] = ()  # each page's answer, best first


class Reply(NamedTuple):
    text: str
    confidence: float


class Prompt(NamedTuple):
    example: Example
    page: torch.Tensor | InputError  # its features or its pixels, or why it has none


def best_answer(replies: Iterable[Reply]) -> Answer:
    """From one question's reply on each page. A tie goes to the earlier page."""
    answers = [Answer(*reply, index) for index, reply in enumerate(replies)]
    answers.sort(key=lambda answer: -answer.confidence)
    return answers[0]._replace(candidates=tuple(answers))


def single_pages(sources: Iterable[PageSource], call: Call) -> Iterator[Document]:
    """Each source is opened when its turn comes, so that none is held longer than it is needed."""
    for source in sources:
        with naming("the document"):
            source = call.access.confine(source)
        document = open_document(source, call.settings, call.access)
        yield from (document[index : index + 1] for index in range(len(document)))


class PageGenerator:
    """A model, with all that stays the same from one page to the next."""

    def __init__(
        self,
        processor: ProcessorMixin,
        model: PreTrainedModel,
        *,
        max_new_tokens: int = MAX_NEW_TOKENS,
        stop_words: StopList = (),
        batch_size: int = BATCH_SIZE,
        **options: Any,
    ) -> None:
        processor.check_model(model)
        check_count("max_new_tokens", max_new_tokens)
        check_count("batch_size", batch_size)
        if options.get("num_return_sequences", 1) != 1:
            raise ValueError("each page gives one answer; leave num_return_sequences out")
        self.model, self.batch_size = model, batch_size
        access = {name: options.pop(name, None) for name in ("image_root", "allowed_hosts")}
        output = {"return_tensors": "pt", "padding": True, "padding_side": "left", "device": _input_device(model)}
        dtype = model.dtype if model.dtype in DTYPES.values() else None
        self.call = Call.of(processor, {**output, **access, "dtype": dtype, "random_padding": False})
        vocabulary = self.call.prompt_format.vocabulary
        self.stops = Stops.parse(vocabulary, stop_words)
        own_ends = options.pop("eos_token_id", getattr(getattr(model, "generation_config", None), "eos_token_id", None))
        self.end_ids = sorted({vocabulary.eos_id, *np.ravel([] if own_ends is None else own_ends).tolist()})
        self.options = {"do_sample": False, "pad_token_id": vocabulary.pad_id, **options} | {
            "max_new_tokens": max_new_tokens,
            "eos_token_id": self.end_ids,
            "output_logits": True,
            "return_dict_in_generate": True,
        }

    def answer(self, pages: Iterable[Document], questions: Sequence[str]) -> list[Answer]:
        texts = [MarkedText(question) for question in questions]
        each_row(
            lambda text: text.rows(self.call.prompt_format, 1), texts
        )  # A bad question fails before any page is read.
        replies = []
        with closing(self.replies((page, texts) for page in pages)) as arriving:
            for reply in arriving:
                if isinstance(reply, InputError):
                    raise reply
                replies.append(reply)
        if not replies:
            raise ValueError("there are no pages; pass an image, a file or a list of them")
        return [best_answer(replies[index :: len(texts)]) for index in range(len(texts))]

    def replies(self, work: Iterable[tuple[Document, Sequence[Text]]]) -> Generator[Reply | InputError, None, None]:
        """A reply to each text on each single page, in order. A page that cannot be read gives its error instead."""
        prompts = (
            Prompt(Example([page], text), seen) for page, texts in work for seen in [self._see(page)] for text in texts
        )
        with _evaluating(self.model):
            while batch := list(islice(prompts, self.batch_size)):
                readable = [prompt for prompt in batch if isinstance(prompt.page, torch.Tensor)]
                replies = iter(self._generate(readable) if readable else ())
                yield from (prompt.page if isinstance(prompt.page, InputError) else next(replies) for prompt in batch)

    @property
    def _encodes_once(self) -> bool:
        return getattr(self.model, "takes_page_features", False)

    @torch.no_grad()
    def _see(self, page: Document) -> torch.Tensor | InputError:
        try:
            pixels = self.call.image_processor.pixel_values(page.pages(), self.call.settings, self.call.options)
        except InputError as error:
            return error
        return self.model.get_image_features(pixels) if self._encodes_once else pixels

    @torch.no_grad()
    def _generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        inputs: dict[str, Any] = token_tensors(
            batch_rows([prompt.example for prompt in prompts], self.call), self.call, {}
        )
        pages = torch.cat([prompt.page for prompt in prompts if isinstance(prompt.page, torch.Tensor)])
        inputs["page_features" if self._encodes_once else "pixel_values"] = pages
        options: dict[str, Any] = dict(self.options)
        length = inputs["input_ids"].shape[1]
        if self.stops.strings or self.stops.id_lists:
            own = options.get("stopping_criteria") or ()
            options["stopping_criteria"] = StoppingCriteriaList([*own, StopWords(self.stops, length)])
        output = self.model.generate(**inputs, **options)
        ids = output.sequences[:, length:]
        origins = getattr(output, "beam_indices", None)  # which row of each step's logits a token was chosen from
        if origins is None:
            origins = torch.arange(len(ids), device=ids.device)[:, None].expand_as(ids)
        steps = zip(output.logits, origins.T, ids.T, strict=False)
        scores = torch.stack([logits.float().log_softmax(-1)[rows, chosen] for logits, rows, chosen in steps], 1)
        return list(map(self._reply, ids.tolist(), origins.tolist(), scores.cpu()))

    def _reply(self, ids: list[int], origins: Sequence[int], scores: torch.Tensor) -> Reply:
        """`scores` are the tokens' log-probabilities. A beam that has ended has negative origins."""
        length = next((index + 1 for index, id_ in enumerate(ids) if id_ in self.end_ids), len(ids))
        if self.stops.find(ids[:length]) is not None:
            length = next(count for count in range(1, length + 1) if self.stops.find(ids[:count]) is not None)
        ids = [id_ for id_, origin in zip(ids[:length], origins, strict=False) if origin >= 0]
        confidence = scores[: len(ids)].mean().exp().item()
        if math.isnan(confidence):
            raise ValueError(f"the model's logits are NaN in {self.model.dtype}; load it in bfloat16 or float32")
        spoken = [self.stops.vocabulary.eos_id if id_ in self.end_ids else id_ for id_ in ids]
        return Reply(answer_text(spoken, self.stops, skip_special_tokens=False), confidence)


def _input_device(model: PreTrainedModel) -> torch.device:
    """Weights that `device_map` has put on disk lie on no device, and fetch their input from the CPU."""
    return torch.device("cpu") if model.device.type == "meta" else model.device


@contextmanager
def _evaluating(model: PreTrainedModel) -> Iterator[None]:
    """Without dropout, for as long as it takes. A model in the midst of training goes on as it was."""
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True
