"""POST /ask: an uploaded document and a question in, the answer and its page out."""

import base64
import io
import math
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ...base.errors import shown
from ...generation.answering import best_answer
from ...pages.documents import Document
from ...tokens.marks import MarkedText
from ..cli.arguments import parse_pages
from ..cli.preview import with_regions
from .errors import Refusal
from .events import EventStream, Report
from .service import Job, Service, check_prompt_length, upload

PREVIEW_PIXELS = 4_000_000


class AskForm(BaseModel):
    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    file: UploadFile
    question: str
    pages: str | None = Field(None, max_length=1000)
    password: str | None = None
    max_new_tokens: PositiveInt | None = None
    preview: bool = False
    stream: bool = False

    @classmethod
    def parse(cls, form: FormData) -> AskForm:
        for name in form:
            if len(form.getlist(name)) > 1:
                raise Refusal(400, f"the field {shown(name)} is given twice; send a request for each", param=name)
        return cls.model_validate({name: value for name, value in form.items() if value != ""})

    @field_validator("file", mode="before")
    @classmethod
    def _check_upload(cls, file: object) -> object:
        if isinstance(file, str):
            raise ValueError("is text, not an upload; with curl, write -F file=@page.png")
        return file


async def ask(service: Service, request: Request) -> Response:
    async with request.form(max_files=2, max_fields=20) as fields:
        form = AskForm.parse(fields)
        job = await run_in_threadpool(_prepare, service, form)
    if not form.stream:
        return JSONResponse(await service.queue.run(partial(_answer, service, form, job, lambda pages_read: None)))

    async def produce(report: Report) -> None:
        def on_page(pages_read: int) -> None:
            report({"pages_read": pages_read, "pages": len(job.pages)})

        report(await service.queue.run(partial(_answer, service, form, job, on_page)))

    return EventStream(produce)


def _prepare(service: Service, form: AskForm) -> Job:
    generator = service.generator(form.max_new_tokens)
    check_prompt_length(len(form.question))
    source = upload(form.file.file.read(), form.file.filename)
    documents = (_pick_pages(service, document, form.pages) for document in service.open([source], form.password))
    return service.job(generator, MarkedText(form.question), documents)


def _pick_pages(service: Service, document: Document, pages: str | None) -> Document:
    if pages is None:
        return document
    try:
        # One page over the limit is enough to have the request refused.
        return service.processor.load_pages(document, islice(parse_pages(pages), service.settings.max_pages + 1))
    except ValueError as error:
        raise Refusal(400, str(error).removeprefix("--"), "invalid_value", "pages") from None


def _answer(service: Service, form: AskForm, job: Job, on_page: Callable[[int], object]) -> dict[str, Any]:
    answer = best_answer(job.replies(on_page))
    page = job.pages[answer.page_index]
    reply = {
        "question": form.question,
        "answer": answer.text,
        "filename": form.file.filename,
        "confidence": answer.confidence,
        "page_index": page.numbers[0],
        "is_complete": answer.is_complete,
    }
    return reply | {"preview": _preview(service, page, answer.text)} if form.preview else reply


def _preview(service: Service, page: Document, answer: str) -> str:
    """The page with the answer's regions, as a data URL. Browsers cannot show most of the formats that we read."""
    picture = with_regions(service.processor, page, [answer], service.settings.codec)
    shrink = math.ceil(math.sqrt(picture.width * picture.height / PREVIEW_PIXELS))
    content = io.BytesIO()
    picture.reduce(shrink).save(content, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
