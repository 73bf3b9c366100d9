"""POST /v1/chat/completions, as OpenAI's clients expect it."""

import secrets
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ...base.errors import shown
from ...generation.answering import best_answer
from ...generation.page_generator import Reply
from .chat_request import ChatRequest
from .errors import Refusal
from .events import EventStream, Report
from .live_text import LiveText
from .service import Job, Service

ANY_MODEL = "divedoc"  # names whichever model is served


@dataclass(frozen=True)
class Completion:
    text: str
    ending: dict[str, Any]  # the rest of its choice, which is known only at the end
    usage: dict[str, int]


async def chat(service: Service, request: Request) -> Response:
    asked, job = await run_in_threadpool(_prepare, service, await request.body())
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": service.name}
    if asked.stream:
        return EventStream(partial(_stream, service, asked, job, head | {"object": "chat.completion.chunk"}))
    done = await service.queue.run(partial(_complete, asked, job))
    choice = {"index": 0, "message": {"role": "assistant", "content": done.text}, **done.ending}
    return JSONResponse(head | {"object": "chat.completion", "choices": [choice], "usage": done.usage})


def _prepare(service: Service, body: bytes) -> tuple[ChatRequest, Job]:
    asked = ChatRequest.parse(body)
    if asked.model not in (None, ANY_MODEL, service.name):
        message = f"the model {shown(asked.model)} is not served here; ask for {service.name!r} or {ANY_MODEL!r}"
        raise Refusal(404, message, "model_not_found", "model")
    generator = service.generator(asked.max_new_tokens, stop_words=asked.stop, **asked.sampling_options())
    conversation, sources = asked.conversation()
    return asked, service.job(generator, conversation, service.open(sources))


async def _stream(service: Service, asked: ChatRequest, job: Job, head: dict[str, Any], report: Report) -> None:
    role = {"role": "assistant"}

    def send(delta: dict[str, str], **ending: Any) -> None:
        report(head | {"choices": [{"index": 0, "delta": role | delta, "finish_reason": None, **ending}]})
        role.clear()  # Only the first chunk names it.

    live = LiveText(job, lambda text: send({"content": text}))
    if service.model.generation_config.num_beams in (None, 1):  # Beam search takes no streamer.
        job.generator.options["streamer"] = live
    done = await service.queue.run(partial(_complete, asked, job))
    live.send_up_to(done.text)
    send({} if done.text else {"content": ""}, **done.ending)
    if asked.stream_options.include_usage:
        report(head | {"choices": [], "usage": done.usage})


def _complete(asked: ChatRequest, job: Job) -> Completion:
    if asked.sampling_options():  # Each such request seeds anew, so that no client's seed bears on another's answer.
        torch.manual_seed(secrets.randbits(63) if asked.seed is None else asked.seed)
    pages = job.replies()
    answer = best_answer(pages)
    reply = next(reply for reply in pages[answer.page_index] if reply.confidence == answer.confidence)
    ending = {
        "finish_reason": "stop" if answer.is_complete else "length",
        "logprobs": {"content": _logprobs(job, reply)} if asked.logprobs else None,
        "confidence": answer.confidence,
        "page_index": answer.page_index,
    }
    return Completion(answer.text, ending, _usage(pages, reply))


def _usage(pages: Sequence[Sequence[Reply]], chosen: Reply) -> dict[str, int]:
    prompt = sum(reply.prompt_length for replies in pages for reply in replies)
    return {"prompt_tokens": prompt, "completion_tokens": len(chosen.ids), "total_tokens": prompt + len(chosen.ids)}


def _logprobs(job: Job, reply: Reply) -> list[dict[str, Any]]:
    pieces = map(job.generator.stops.vocabulary.token_bytes, reply.ids)
    return [
        {"token": piece.decode(errors="replace"), "bytes": list(piece), "logprob": logprob, "top_logprobs": []}
        for piece, logprob in zip(pieces, reply.log_probabilities, strict=True)
    ]
