"""The `encode` command: files and questions to tensors, a report and a picture."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from safetensors.torch import save
from transformers import AutoProcessor

from ..batches.pairing import pair
from ..embedded import embedded_processor
from ..files import write_file
from .preview import contact_sheet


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
    documents = {file: processor.load_pages(file, parse_pages(pages) if pages else None, password) for file in files}
    questions = questions or [""] * len(answers or [""])
    try:
        names = pair([files] if len(questions) == 1 else files, [""] * len(questions))
    except ValueError:
        raise ValueError(
            f"got {len(files)} files and {len(questions)} questions; give one of either, or as many of each"
        ) from None
    rows = [[documents[str(file)] for file in row] for row in names]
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
        write_file(output, save(dict(inputs), metadata={"vocabulary": processor.vocabulary_name}))
    if preview:
        contact_sheet(processor, rows, answers or [""] * len(rows)).save(preview)
    return report + [f"{'wrote':16}{path}" for path in (output, preview) if path]


def parse_pages(text: str) -> Iterator[int]:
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
