"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Files = Annotated[list[str], Argument(metavar="FILE...", help="Images, PDFs or URLs.")]
Pages = Annotated[str | None, Option(help="Pages of each file, counted from 0, such as 0,2-4.")]
Password = Annotated[str | None, Option(envvar="DIVEDOC_PDF_PASSWORD", help="Of a protected PDF.")]
AllowedHosts = Annotated[
    list[str] | None, Option("--allow-host", metavar="HOST", help="Fetch from this host though it is not public.")
]

Model = Annotated[
    str | None, Option(metavar="REPO[@REVISION]|DIR", help="Its code is not run. Default: DIVE-Doc FRD, pinned.")
]
MaxNewTokens = Annotated[
    int | None, Option(min=1, help="The most tokens in an answer. Default: the model's own limit, or 512.")
]
BatchSize = Annotated[int, Option(min=1, help="How many answers are generated at once.")]
MinConfidence = Annotated[
    float, Option(min=0, max=1, help="Leave a value empty under this confidence, which is still shown.")
]
DeviceName = Annotated[str | None, Option(help="Such as cpu or cuda:1. Default: a GPU if there is one.")]
DTypeName = Annotated[str | None, Option(help="float32, bfloat16 or float16. Default: what suits the device.")]

Rows = Annotated[
    str,
    Argument(
        metavar="ROWS", help="JSON Lines, JSON, CSV, TSV, xlsx, Parquet, or a Hub dataset as OWNER/NAME[:CONFIG]."
    ),
]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="USUAL=OWN", help="As column_map: image=scan, or page_number= to ignore one."),
]
System = Annotated[str | None, Option(metavar="prefix|drop", help="What to do with system prompts.")]
Split = Annotated[str | None, Option(help="Of a Hub dataset.")]
ImageRoot = Annotated[Path | None, Option(help="What paths are relative to. Default: the table's folder.")]

ProcessorRepo = Annotated[str | None, Option(help="A release or saved folder, whose code is run. Default: embedded.")]
Revision = Annotated[str | None, Option(help="A tag or commit of the repo.")]
Saved = Annotated[
    str | None, Option("--from", metavar="REPO_OR_DIR", help="A saved processor, with its own settings and tokens.")
]
Variant = Annotated[
    str | None, Option(help="frd (2048x2048, the default), ard-hres (2560x1920) or ard-lres (1536x1536).")
]
TokenizerSource = Annotated[
    str | None,
    Option(
        metavar="REPO@COMMIT|DIR|embedded", help="Where the vocabulary comes from. Default: PaliGemma's pinned commit."
    ),
]
Codec = Annotated[Path | None, Option(help="The mask codec's .npz file, for --preview. Default: PaliGemma's, pinned.")]
