"""Run a model's `generate` on single pages, in batches, and score each reply."""

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import PreTrainedModel, ProcessorMixin, StoppingCriteriaList

from ..base.errors import BadValue, InputError
from ..base.limits import check_count
from ..base.threads import prefetched
from ..batches.batch import Text
from ..batches.call import Call
from ..pages.documents import Document, Page
from ..pixels.values import DTYPES
from ..tokens.segments import Row, row_length, to_batch
from .decoding import answer_text
from .parts import Part, decode_parts
from .stopping import StopList, Stops, StopWords

BATCH_SIZE = 4
MAX_NEW_TOKENS = 512  # where the model has no limit of its own

Work = Iterable[tuple[Document, Sequence[Text]]]  # single pages, each with what is asked of it


class Reply(NamedTuple):
    text: str
    confidence: float  # the geometric mean of its tokens' probabilities, EOS included
    is_complete: bool  # False where a length limit ended it
    prompt_length: int  # in tokens
    ids: list[int]  # the new tokens, with the EOS or stop that ended them
    log_probabilities: list[float]  # of each of those


class Prompt(NamedTuple):
    tokens: Row
    seen: torch.Tensor  # the part's features, or its pixels
    part: Part
    replies: list[Reply]  # to the same text, from the page's parts so far
    is_last_part: bool


class OutOfMemory(torch.OutOfMemoryError, MemoryError):
    """Torch's error, in a form that can be caught without importing torch."""


class PageGenerator:
    """A model, with all that stays the same from one page to the next."""

    def __init__(
        self,
        processor: ProcessorMixin,
        model: PreTrainedModel,
        *,
        max_new_tokens: int | None = None,
        stop_words: StopList = (),
        batch_size: int = BATCH_SIZE,
        split_long_pages: bool = True,
        **options: Any,
    ) -> None:
        processor.check_model(model)
        defaults = getattr(model, "generation_config", None)
        if max_new_tokens is None:
            max_new_tokens = getattr(defaults, "max_new_tokens", None) or MAX_NEW_TOKENS
        check_count("max_new_tokens", max_new_tokens)
        check_count("batch_size", batch_size)
        if options.get("num_return_sequences", 1) != 1:
            raise ValueError("each page gives one answer; leave num_return_sequences out")
        self.model, self.batch_size, self.max_new_tokens = model, batch_size, max_new_tokens
        self.split_long_pages = split_long_pages
        self.context = model.config.get_text_config().max_position_embeddings
        self.encodes_once = getattr(model, "takes_page_features", False)
        access = {name: options.pop(name, None) for name in ("image_root", "allowed_hosts")}
        output = {"return_tensors": "pt", "padding": True, "padding_side": "left", "device": _input_device(model)}
        dtype = model.dtype if model.dtype in DTYPES.values() else None
        self.call = Call.of(processor, {**output, **access, "dtype": dtype, "random_padding": False})
        vocabulary = self.call.prompt_format.vocabulary
        self.stops = Stops.parse(vocabulary, stop_words)
        own_ends = options.pop("eos_token_id", getattr(defaults, "eos_token_id", None))
        self.end_ids = sorted({vocabulary.eos_id, *np.ravel([] if own_ends is None else own_ends).tolist()})
        self.options = {"do_sample": False, "pad_token_id": vocabulary.pad_id, **options} | {
            "eos_token_id": self.end_ids,
            "output_logits": True,
            "return_dict_in_generate": True,
        }

    def tokens(self, text: Text) -> Row:
        """The prompt that asks this of one page."""
        (row,) = text.rows(self.call.prompt_format, 1)
        if row_length(row) >= self.context:
            raise BadValue(
                f"has {row_length(row):,} tokens with its page, which leaves no room for an answer in the model's "
                f"context of {self.context:,}; shorten its text"
            )
        return row

    def parts(self, page: Document) -> list[Part]:
        return decode_parts(page, self.call.settings, split=self.split_long_pages)

    def replies(self, work: Work) -> Generator[list[Reply] | InputError]:
        """For each text on each page, in order: a reply from each part of the page, or the error that it met."""
        pages = prefetched(work, lambda job: self.parts(job[0]))
        prompts = (prompt for (_, texts), decoding in pages for prompt in self._prompts(decoding, texts))
        with closing(pages), _running(self.model):
            for batch in batched(prompts, self.batch_size, strict=False):
                replies = iter(self._generate([prompt for prompt in batch if isinstance(prompt, Prompt)]))
                for prompt in batch:
                    if isinstance(prompt, InputError):
                        yield prompt
                        continue
                    reply = next(replies)
                    prompt.replies.append(reply._replace(text=prompt.part.on_page(reply.text, self.call)))
                    if prompt.is_last_part:
                        yield prompt.replies

    def _prompts(self, decoding: Future[list[Part]], texts: Sequence[Text]) -> Iterator[Prompt | InputError]:
        """Part by part, so that each is encoded once and soon released. A text's error comes with the last part."""
        found: list[list[Reply]] = [[] for _ in texts]
        try:
            parts = decoding.result()
            for part in parts:
                seen, is_last = self._see(part.page()), part is parts[-1]
                for text, replies in zip(texts, found, strict=True):
                    try:
                        yield Prompt(self.tokens(text), seen, part, replies, is_last)
                    except InputError as error:
                        yield from [error] * is_last
        except InputError as error:
            yield from [error] * len(texts)

    @torch.no_grad()
    def _see(self, page: Page) -> torch.Tensor:
        pixels = self.call.image_processor.pixel_values([page], self.call.settings, self.call.options)
        return self.model.get_image_features(pixels) if self.encodes_once else pixels

    @torch.no_grad()
    def _generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        if not prompts:
            return []
        rows = [prompt.tokens for prompt in prompts]
        lengths = list(map(row_length, rows))
        width = max(lengths)
        room = min(self.max_new_tokens, self.context - width)
        if room < self.max_new_tokens and min(lengths) < width:  # A long prompt must not cut the others' answers.
            return [reply for prompt in prompts for reply in self._generate([prompt])]
        inputs: dict[str, Any] = to_batch(rows, self.call.prompt_format.vocabulary, self.call.options, {})
        inputs["page_features" if self.encodes_once else "pixel_values"] = torch.cat([each.seen for each in prompts])
        options: dict[str, Any] = self.options | {"max_new_tokens": room}
        if self.stops.strings or self.stops.id_lists:
            own = options.get("stopping_criteria") or ()
            options["stopping_criteria"] = StoppingCriteriaList([*own, StopWords(self.stops, width)])
        output = self.model.generate(**inputs, **options)
        ids = output.sequences[:, width:]
        origins = getattr(output, "beam_indices", None)  # which row of each step's logits a token was chosen from
        if origins is None:
            origins = torch.arange(len(ids), device=ids.device)[:, None].expand_as(ids)
        steps = zip(output.logits, origins.T, ids.T, strict=False)
        scores = torch.stack([logits.float().log_softmax(-1)[rows, chosen] for logits, rows, chosen in steps], 1)
        return list(map(self._reply, lengths, ids.tolist(), origins.tolist(), scores.cpu(), strict=True))

    def _reply(self, prompt_length: int, ids: list[int], origins: Sequence[int], scores: torch.Tensor) -> Reply:
        """`scores` are the tokens' log-probabilities. A beam that has ended has negative origins."""
        length = next((index + 1 for index, id_ in enumerate(ids) if id_ in self.end_ids), len(ids))
        if is_stopped := self.stops.find(ids[:length]) is not None:
            length = next(count for count in range(1, length + 1) if self.stops.find(ids[:count]) is not None)
        ids = [id_ for id_, origin in zip(ids[:length], origins, strict=False) if origin >= 0]
        scores = scores[: len(ids)]
        confidence = scores.mean().exp().item()
        if math.isnan(confidence):
            raise ValueError(f"the model's logits are NaN in {self.model.dtype}; load it in bfloat16 or float32")
        spoken = [self.stops.vocabulary.eos_id if id_ in self.end_ids else id_ for id_ in ids]
        text = answer_text(spoken, self.stops, skip_special_tokens=False)
        return Reply(text, confidence, is_stopped or ids[-1] in self.end_ids, prompt_length, ids, scores.tolist())


def _input_device(model: PreTrainedModel) -> torch.device:
    """Weights that `device_map` has put on disk lie on no device, and fetch their input from the CPU."""
    return torch.device("cpu") if model.device.type == "meta" else model.device


@contextmanager
def _running(model: PreTrainedModel) -> Iterator[None]:
    """Turn dropout off for the time being, and explain a lack of memory. A model in training goes on as it was."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise OutOfMemory(
            "the model's device ran out of memory; lower the batch size (--batch-size 1), "
            "load the model in 16 bits (--dtype bfloat16), or use another device (--device cpu)"
        ) from error
    finally:
        for module in training:
            module.training = True
