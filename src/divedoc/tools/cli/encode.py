"""The `encode` command: files and questions to tensors, a report and a picture."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image
from safetensors.torch import save
from transformers import ProcessorMixin

from ...batches.pairing import pair
from ...pages.documents import Document
from ..paths import write_file
from .arguments import PageFiles, check_outputs, write_picture
from .preview import as_the_model_sees, contact_sheet, with_regions
from .processors import load_processor, parse_repo


def encode_files(
    page_files: PageFiles,
    questions: Sequence[str] | None,
    answers: Sequence[str] | None,
    *,
    repo: str | None,
    revision: str | None,
    output: Path | None,
    preview: Path | None,
    codec: Path | None,
) -> list[str]:
    files = page_files.files
    check_outputs(files, output, preview)
    processor = load_processor(parse_repo(repo, revision))
    documents = page_files.open(processor)
    questions = questions or [""] * len(answers or [""])
    try:
        files_of_rows = pair([files] if len(questions) == 1 else files, [""] * len(questions))
    except ValueError:
        raise ValueError(
            f"got {len(files)} files and {len(questions)} questions; give one of either, or as many of each"
        ) from None
    rows = [[documents[str(file)] for file in row] for row in files_of_rows]
    inputs = processor(rows, questions, suffix=answers or None, return_tensors="pt")

    is_embedded = processor.vocabulary_name == "embedded"
    note = " (runs offline; the published checkpoints need PaliGemma's)" if is_embedded else ""
    report = [
        f"{name:16}{tuple(tensor.shape)!s:24}{str(tensor.dtype).removeprefix('torch.')}"
        for name, tensor in inputs.items()
    ]
    report.append(f"{'vocabulary':16}{processor.vocabulary_name}{note}")
    if output:
        write_file(output, save(dict(inputs), metadata={"vocabulary": processor.vocabulary_name}))
    if preview:
        write_picture(preview, _preview(processor, documents, files_of_rows, answers or (), codec))
    return report + [f"{'wrote':16}{path}" for path in (output, preview) if path]


def _preview(
    processor: ProcessorMixin,
    documents: Mapping[str, Document],
    rows: Sequence[Sequence[object]],
    answers: Sequence[str],
    codec: Path | None,
) -> Image.Image:
    """Every page as the model sees it. An answer's regions are drawn on the first page of its row."""

    def picture(file: str, index: int) -> Image.Image:
        page = documents[file][index : index + 1]
        drawn = [answer for row, answer in zip(rows, answers, strict=False) if (row[0], 0) == (file, index)]
        return as_the_model_sees(processor, with_regions(processor, page, drawn, codec) if drawn else page)

    places = [(file, index) for file, document in documents.items() for index in range(len(document))]
    return contact_sheet(itertools.starmap(picture, places), len(places))
