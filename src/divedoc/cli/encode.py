"""The `encode` command: files and questions to tensors, a report and a picture."""

from collections.abc import Sequence
from pathlib import Path

from safetensors.torch import save
from transformers import AutoProcessor

from ..batches.pairing import pair
from ..embedded import embedded_processor
from ..files import write_file
from .arguments import check_outputs, parse_pages, write_picture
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
    allowed_hosts: Sequence[str],
    output: Path | None,
    preview: Path | None,
) -> list[str]:
    if revision and not repo:
        raise ValueError("--revision picks a version of --repo; pass both")
    check_outputs(files, output, preview)
    processor = (
        AutoProcessor.from_pretrained(repo, revision=revision, trust_remote_code=True) if repo else embedded_processor()
    )
    if not hasattr(processor, "load_pages"):
        raise ValueError(
            f"{repo} holds a {type(processor).__name__}, not this project's processor; see `divedoc build`"
        )
    processor.allowed_hosts = allowed_hosts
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
        write_picture(preview, contact_sheet(processor, rows, answers or [""] * len(rows)))
    return report + [f"{'wrote':16}{path}" for path in (output, preview) if path]
