"""The body of a request to /v1/chat/completions. What DIVE-Doc cannot honour is refused."""

import base64
from contextlib import suppress
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, field_validator, model_validator

from ...base.errors import naming
from ...batches.messages import parse_messages
from ...pages.documents import PageSource
from ...sources.source_file import is_url
from ...tokens.conversation import USER, Conversation
from .errors import Refusal
from .service import check_prompt_length, upload

MAX_JSON_VALUES = 50_000  # Parsed, a body of nothing but brackets would take many times its size.
LONGEST_URL = 8000
LEAST_TEMPERATURE = 1e-4  # A lower one is taken as 0, since dividing the logits by it could overflow.

Stop = Annotated[str, Field(min_length=1, max_length=200)]
Nothing = Annotated[list[Any], Field(max_length=0)]


def _from_base64(given: object) -> bytes:
    """With or without the head of a data URL."""
    if isinstance(given, str):
        with suppress(ValueError):
            return base64.b64decode(given[given.find(",") + 1 :].replace("\n", "").replace("\r", ""), validate=True)
    raise ValueError("is not base64; send the file's content, as in 'data:application/pdf;base64,...'")


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        """In OpenAI's API, null stands for the default."""
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


class TextPart(Strict):
    type: Literal["text"]
    text: str

    def for_processor(self) -> dict[str, object]:
        return {"type": "text", "text": self.text}


class ImageUrl(Strict):
    url: bytes | str  # a data URL's content, or an address
    detail: Literal["auto", "high", "original"] = "auto"  # The model reads every page at its full resolution.

    @field_validator("url", mode="before")
    @classmethod
    def _read_url(cls, url: object) -> bytes | str:
        if not isinstance(url, str) or not is_url(url):
            raise ValueError("is not a data:, http: or https: URL; the server reads no files, so send the content")
        if url[:5].lower() == "data:":  # Only base64 is taken: undoing percent signs takes 70 times their memory.
            return _from_base64(url)
        if len(url) > LONGEST_URL:
            raise ValueError(f"has over {LONGEST_URL:,} characters; send the content as a data: URL")
        return url


class ImagePart(Strict):
    type: Literal["image_url"]
    image_url: ImageUrl

    def for_processor(self) -> dict[str, object]:
        url = self.image_url.url
        return {"type": "image", "image": url if isinstance(url, str) else upload(url, "the data URL")}


class FileContent(Strict):
    file_data: Annotated[bytes, BeforeValidator(_from_base64)]
    filename: str | None = None


class FilePart(Strict):
    type: Literal["file"]
    file: FileContent

    def for_processor(self) -> dict[str, object]:
        return {"type": "image", "image": upload(self.file.file_data, self.file.filename)}


class ChatMessage(Strict):
    role: str
    content: list[Annotated[TextPart | ImagePart | FilePart, Field(discriminator="type")]]
    # Clients send an earlier answer back with these.
    annotations: Nothing = []
    tool_calls: Nothing = []

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: object) -> object:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content


class StreamOptions(Strict):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class ResponseFormat(Strict):
    type: Literal["text"] = "text"


class ChatRequest(Strict):
    messages: list[ChatMessage]
    model: str | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    stop: list[Stop] = Field([], max_length=16)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    temperature: float = Field(0, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    logprobs: bool = False
    # Clients often send these with the value that changes nothing, which is the only one that is taken.
    n: Literal[1] = 1
    frequency_penalty: float = Field(0, ge=0, le=0)
    presence_penalty: float = Field(0, ge=0, le=0)
    top_logprobs: Literal[0] = 0
    logit_bias: dict[str, Any] = Field({}, max_length=0)
    response_format: ResponseFormat = ResponseFormat()
    tools: Nothing = []
    tool_choice: Literal["none", "auto"] = "none"
    store: Literal[False] = False

    @classmethod
    def parse(cls, body: bytes) -> ChatRequest:
        characters = np.frombuffer(body, np.uint8)  # It counts several times faster than `bytes.count`.
        if sum(np.count_nonzero(characters == mark) for mark in b",[{") > MAX_JSON_VALUES:
            message = f"the body has over {MAX_JSON_VALUES:,} commas and brackets; send a shorter conversation"
            raise Refusal(413, message, "request_too_large")
        return cls.model_validate_json(body)

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop

    @model_validator(mode="after")
    def _check_token_limits(self) -> ChatRequest:
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise ValueError("has different values for max_tokens and max_completion_tokens; send one of them")
        return self

    @property
    def max_new_tokens(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    def sampling_options(self) -> dict[str, Any]:
        """For `generate`, whose default `top_k` has no counterpart in OpenAI's API."""
        if self.temperature < LEAST_TEMPERATURE:
            return {}
        return {"do_sample": True, "temperature": self.temperature, "top_p": self.top_p, "top_k": 0}

    def conversation(self) -> tuple[Conversation, list[PageSource]]:
        """The turns, and the sources of the pages that they are about."""
        with naming("the conversation"):
            messages, sources = parse_messages(
                [
                    {"role": message.role, "content": [part.for_processor() for part in message.content]}
                    for message in self.messages
                ]
            )
        check_prompt_length(sum(len(message.text) for message in messages))
        if messages[-1].role != USER:
            raise Refusal(400, "the conversation ends with an answer; end it with a question", param="messages")
        if not sources:
            message = "the conversation has no page; add an image_url or a file part to its first message"
            raise Refusal(400, message, param="messages")
        return Conversation(messages), [source for source in sources if source is not None]
