"""Build a release: a flat Hub repo whose bytes depend only on the variant and the tokenizer."""

import json
import re
import tempfile
from pathlib import Path
from typing import Any

from ..embedded import embedded_tokenizer
from ..image_processing import DIVEdocImageProcessor
from ..hub.names import CONFIG, check_source
from ..processing import DIVEdocProcessor
from ..hub.repo import Repo
from ..settings import VARIANTS
from ..hub.save import write_files
from ..tokens.tokenizer import read_tokenizer
from ..hub.pins import IMAGE_SETTINGS, Pin, pinned_tokenizer
from .card import GEMMA_NOTICE, has_gemma_vocabulary, is_untouched, model_card
from .hub import Release, hub_step, resolve
from .lock import CARD, LOCK, Lock, sha256

PACKAGE = Path(__file__).parents[1]


def build_release(out: Path, variant: str = "frd", tokenizer: str | None = None, repo: str = "REPO_OR_FOLDER") -> Lock:
    if variant not in VARIANTS:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(VARIANTS)}")
    out = out.resolve()
    _check_replaceable(out)
    processor = DIVEdocProcessor(DIVEdocImageProcessor(size=VARIANTS[variant]), load_tokenizer(tokenizer))
    # Named so as not to clash with a model repo's own licence and notice.
    files = processor.files(lock=LOCK) | {
        "modeling_stub.py": (PACKAGE / "modeling_stub.py").read_bytes(),
        "LICENSE-divedoc.txt": (PACKAGE / "LICENSE").read_bytes(),
    }
    if has_gemma_vocabulary(processor):
        files["NOTICE-gemma.txt"] = GEMMA_NOTICE.encode()
    lock = Lock(
        variant,
        pins={"tokenizer": processor.vocabulary_name, "image_settings": str(IMAGE_SETTINGS)},
        files={name: sha256(content) for name, content in files.items()},
        fingerprints=json.loads(files[CONFIG])["fingerprints"],
    )
    files |= {LOCK: lock.to_bytes(), CARD: model_card(processor, variant, repo)}
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as staging:  # so that a failure leaves `out` as it was
        write_files(Path(staging), files)
        out.mkdir(exist_ok=True)
        for stale in out.iterdir():
            if stale.is_file() and stale.name not in files:
                stale.unlink()
        for name in files:
            Path(staging, name).replace(out / name)
    return lock


def load_tokenizer(source: str | None) -> Any:
    if source is None:
        return pinned_tokenizer()
    if source == "embedded":
        return embedded_tokenizer()
    if Path(source).is_dir():
        return read_tokenizer(Repo(source))
    check_source(source)
    repo, _, commit = source.partition("@")
    if not re.fullmatch("[0-9a-f]{40}", commit):
        with hub_step(f"find the tokenizer {source}"):
            commit = resolve(repo, commit)
    return pinned_tokenizer(Pin(repo, commit))


def _check_replaceable(out: Path) -> None:
    """Only an empty folder, or an earlier build as it was left, may be written to."""
    if not out.exists():
        return
    if not out.is_dir():
        raise ValueError(f"{out} is a file; choose a new or empty folder")
    lock = Release.open(str(out)).lock()
    for path in sorted(out.iterdir()):
        if lock and (path.name in (LOCK, "__pycache__") or (path.name == CARD and is_untouched(path.read_bytes()))):
            continue
        if not lock or not path.is_file() or lock.files.get(path.name) != sha256(path.read_bytes()):
            raise ValueError(f"{out} holds {path.name}, which is not as a build left it; choose a new or empty folder")
