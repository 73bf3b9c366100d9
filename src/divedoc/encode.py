"""The `encode` command: files and questions to tensors, a report and a picture."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont
from safetensors.torch import save
from transformers import AutoProcessor

from .embedded import embedded_processor
from .geometry_divedoc import plan_page
from .settings_divedoc import Settings

PREVIEW_EDGE = 4096  # Several pages are scaled down to fit.
REGION_COLOUR = "#e0202a"


def encode_files(
    files: Sequence[str],
    questions: Sequence[str] | None,
    answers: Sequence[str] | None,
    *,
    repo: str | None,
    revision: str | None,
    pages: str | None,
    password: str | None,
    output: Path | None,
    preview: Path | None,
) -> list[str]:
    if revision and not repo:
        raise ValueError("--revision picks a version of --repo; pass both")
    for target in filter(None, (output, preview)):
        if any(Path(file).resolve() == target.resolve() for file in files):
            raise ValueError(f"{target} is one of the pages, and would be overwritten; choose another name")
    processor = (
        AutoProcessor.from_pretrained(repo, revision=revision, trust_remote_code=True) if repo else embedded_processor()
    )
    if not hasattr(processor, "load_pages"):
        raise ValueError(
            f"{repo} holds a {type(processor).__name__}, not this project's processor; see `divedoc build`"
        )
    documents = [processor.load_pages(file, pages and parse_pages(pages), password) for file in files]
    questions = questions or [""] * len(answers or [""])
    if len(questions) == 1 or len(documents) == 1:
        rows = [documents] * len(questions)
    elif len(questions) == len(documents):
        rows = [[document] for document in documents]
    else:
        raise ValueError(
            f"got {len(files)} files and {len(questions)} questions; give one of either, or as many of each"
        )
    inputs = processor(rows, questions, suffix=answers or None, return_tensors="pt")

    note = (
        " (runs offline; the published checkpoints need PaliGemma's)" if processor.vocabulary_name == "embedded" else ""
    )
    report = [
        f"{name:16}{tuple(tensor.shape)!s:24}{str(tensor.dtype).removeprefix('torch.')}"
        for name, tensor in inputs.items()
    ]
    report.append(f"{'vocabulary':16}{processor.vocabulary_name}{note}")
    if output:
        output.write_bytes(save(dict(inputs), metadata={"vocabulary": processor.vocabulary_name}))
    if preview:
        contact_sheet(processor, rows, answers or [""] * len(rows)).save(preview)
    return report + [f"{'wrote':16}{path}" for path in (output, preview) if path]


def parse_pages(text: str) -> Any:
    """
    >>> list(parse_pages("0, 2-4"))
    [0, 2, 3, 4]
    """
    spans = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:[-–]\s*(\d+)\s*)?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"--pages has {part!r}; write numbers or rising ranges, counted from 0, such as 0,2-4")
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return (number for span in spans for number in span)


def contact_sheet(processor: Any, rows: Sequence[Sequence[Any]], answers: Sequence[str]) -> Image.Image:
    """Every page as the model sees it. An answer's regions are drawn on the first page of its row."""
    shown: dict[int, tuple[Any, list[str]]] = {}
    for documents, answer in zip(rows, answers, strict=True):
        for document in documents:
            shown.setdefault(id(document), (document, []))
        shown[id(documents[0])][1].append(answer)
    pages = [
        (document[n : n + 1], texts if n == 0 else [])
        for document, texts in shown.values()
        for n in range(len(document))
    ]
    settings = Settings.parse(processor.image_processor.settings(random_padding=False).to_dict())
    columns = math.ceil(math.sqrt(len(pages)))
    cell = [min(edge, edge * PREVIEW_EDGE // (columns * max(settings.size))) for edge in settings.size]
    sheet = Image.new("RGB", (cell[0] * columns, cell[1] * math.ceil(len(pages) / columns)), "grey")
    for index, (page, texts) in enumerate(pages):
        pixels = processor.image_processor(page, dtype="uint8", data_format="channels_last", random_padding=False)
        canvas = Image.fromarray(pixels["pixel_values"][0])
        for text in filter(None, texts):
            size = page[0].size
            _draw_regions(canvas, processor.decode_regions(text, size), plan_page(size, settings).to_canvas)
        canvas.thumbnail((cell[0], cell[1]))
        sheet.paste(canvas, (index % columns * cell[0], index // columns * cell[1]))
    return sheet


def _draw_regions(canvas: Image.Image, regions: Sequence[Any], to_canvas: Any) -> None:
    draw, unit = ImageDraw.Draw(canvas), max(1, canvas.width // 400)
    for region in regions:
        xs, ys = zip(to_canvas(*region.box[:2]), to_canvas(*region.box[2:]), strict=True)
        box = (min(xs) * canvas.width, min(ys) * canvas.height, max(xs) * canvas.width, max(ys) * canvas.height)
        draw.rectangle(box, outline=REGION_COLOUR, width=unit)
        draw.text((box[0], max(0, box[1] - 10 * unit)), region.label, REGION_COLOUR, ImageFont.load_default(8 * unit))
