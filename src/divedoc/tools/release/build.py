"""Build a release: a flat Hub repo whose bytes depend only on the processor in it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from transformers import PreTrainedTokenizerFast

from ...base.files import DRAFT_SUFFIX, sha256
from ...base.settings import VARIANTS
from ...embedded import embedded_tokenizer
from ...hub.flatten import STUB, hub_modules
from ...hub.names import CONFIG, UNFINISHED, VOCABULARY
from ...hub.parts import read_tokenizer
from ...hub.pins import IMAGE_SETTINGS, Pin, pinned_tokenizer
from ...hub.repo import Repo
from ...hub.save import own_config, write_processor
from ...image_processing import DIVEdocImageProcessor
from ...processing import DIVEdocProcessor
from .card import GEMMA_NOTICE, has_gemma_vocabulary, is_untouched, model_card
from .lock import ATTRIBUTES, CARD, CUSTOM, LOCK, Lock

PACKAGE = Path(__file__).parents[2]


def choose_processor(
    variant: str | None = None, tokenizer: str | None = None, saved: str | None = None
) -> DIVEdocProcessor:
    """One of the stock variants, or a processor that has been saved."""
    if saved is not None:
        if variant or tokenizer:
            raise ValueError("--from brings its own settings and vocabulary; leave --variant and --tokenizer out")
        repo = Repo.parse(saved)
        processor = DIVEdocProcessor.from_pretrained(repo.source, **repo.options)
        processor.verify()  # Its fingerprints go into the release, so they must hold.
        return processor
    if (variant := variant or "frd") not in VARIANTS:
        raise ValueError(f"unknown variant {variant!r}; choose from {', '.join(VARIANTS)}")
    return DIVEdocProcessor(DIVEdocImageProcessor(size=VARIANTS[variant]), load_tokenizer(tokenizer))


def build_release(
    out: Path, variant: str | None = None, tokenizer: str | None = None, saved: str | None = None
) -> Lock:
    return write_release(out, choose_processor(variant, tokenizer, saved))


def write_release(
    out: Path, processor: DIVEdocProcessor, repo: str = "REPO_OR_FOLDER", *, with_stub: bool = True
) -> Lock:
    out, variant = out.resolve(), _variant_of(processor)
    files = processor.files(lock=LOCK) | (hub_modules(STUB) if with_stub else {})
    # Named so as not to clash with a model repo's own licence and notice.
    files["LICENSE-divedoc.txt"] = (PACKAGE / "LICENSE").read_bytes()
    if has_gemma_vocabulary(processor):
        files["NOTICE-gemma.txt"] = GEMMA_NOTICE.encode()
    lock = Lock(
        variant,
        pins={
            "tokenizer": processor.vocabulary_name,
            "image_settings": CUSTOM if variant == CUSTOM else str(IMAGE_SETTINGS),
        },
        files={name: sha256(content) for name, content in files.items()},
        fingerprints=json.loads(files[CONFIG])["fingerprints"],
    )
    files |= {LOCK: lock.to_bytes(), CARD: model_card(processor, lock, repo), ATTRIBUTES: lock.git_attributes()}
    write_processor(out, files, retire=_replaceable_files(out, files))
    return lock


def _variant_of(processor: DIVEdocProcessor) -> str:
    ours = processor.image_processor.to_dict()
    return next((name for name, size in VARIANTS.items() if DIVEdocImageProcessor(size=size).to_dict() == ours), CUSTOM)


def load_tokenizer(source: str | None) -> PreTrainedTokenizerFast:
    if source is None:
        return pinned_tokenizer()
    if source == "embedded":
        return embedded_tokenizer()
    repo = Repo.parse(source)
    if repo.folder:
        return read_tokenizer(repo)
    repo.path(VOCABULARY)  # resolves a branch or a tag
    return pinned_tokenizer(Pin(repo.source, str(repo.commit)))


def _replaceable_files(out: Path, files: Mapping[str, bytes]) -> list[str]:
    """What the folder holds, all of which must be from an earlier build: as it was left, or where it was cut off."""
    if not out.exists():
        return []
    if not out.is_dir():
        raise ValueError(f"{out} is a file; choose a new or empty folder")
    lock, cut_off = Lock.of(Repo(out)), UNFINISHED in own_config(Repo(out))

    def is_built(path: Path) -> bool:
        if path.suffix == DRAFT_SUFFIX or (cut_off and path.name in files) or (lock and path.name == LOCK):
            return True
        if not lock or not path.is_file():
            return False
        content = path.read_bytes()
        if path.name == ATTRIBUTES:
            return content == lock.git_attributes()
        return is_untouched(content) if path.name == CARD else lock.files.get(path.name) == sha256(content)

    paths = [path for path in sorted(out.iterdir()) if path.name != "__pycache__"]
    for path in paths:
        if not is_built(path):
            raise ValueError(f"{out} holds {path.name}, which is not as a build left it; choose a new or empty folder")
    return [path.name for path in paths]
