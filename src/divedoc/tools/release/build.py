"""Build a release: a flat Hub repo whose bytes depend only on the processor and the model in it."""

import json
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from ...base.files import DRAFT_SUFFIX, file_digest, make_folder, sha256
from ...base.settings import VARIANTS
from ...hub.flatten import STUB, hub_modules
from ...hub.names import CONFIG, MODEL_CONFIG, UNFINISHED
from ...hub.pins import IMAGE_SETTINGS
from ...hub.repo import Repo
from ...hub.save import UNFINISHED_CONFIG, own_config, write_processor
from ...image_processing import DIVEdocImageProcessor
from ...processing import DIVEdocProcessor
from .card import gemma_notice, is_untouched, model_card
from .lock import ATTRIBUTES, CARD, CUSTOM, LOCK, Lock
from .model import Model
from .source import Source

PACKAGE = Path(__file__).parents[2]
MODEL_DRAFTS = f".model{DRAFT_SUFFIX}"  # a folder inside the target, so that its files can be renamed into place


def build_release(
    out: Path, variant: str | None = None, tokenizer: str | None = None, saved: str | None = None
) -> Lock:
    """A release of a processor alone."""
    return write_release(out, Source.choose(variant, tokenizer, saved, with_model=False))


def write_release(out: Path, source: Source) -> Lock:
    out, model = out.resolve(), source.model
    lock, files = release_files(source.processor, model, "REPO_OR_FOLDER", with_stub=model is None)
    if model and any(isinstance(file, Path) and file.resolve().parent == out for file in model.files.values()):
        raise ValueError(f"{out} holds the model that is being released; choose a new or empty folder")
    earlier_files = _replaceable_files(out, {*files, *lock.model})
    if model is None and any(name.endswith(".safetensors") for name in earlier_files):
        raise ValueError(f"{out} holds a release with weights, which this one would delete; choose another folder")
    shutil.rmtree(out / MODEL_DRAFTS, ignore_errors=True)  # left by a build that was killed
    if model:
        _write_with_model(out, files, model, earlier_files)
    else:
        write_processor(out, files, retire=earlier_files)
    return lock


def release_files(
    processor: DIVEdocProcessor, model: Model | None, repo: str, *, with_stub: bool
) -> tuple[Lock, dict[str, bytes]]:
    """The lock, and every file but the model's. `repo` is the name that the card loads."""
    files = processor.files(lock=LOCK) | (hub_modules(STUB) if with_stub else {})
    # Named so as not to clash with a model repo's own licence and notice.
    files["LICENSE-divedoc.txt"] = (PACKAGE / "LICENSE").read_bytes()
    if notice := gemma_notice(processor, model):
        files["NOTICE-gemma.txt"] = notice.encode()
    if model and (shared := sorted(files.keys() & model.digests.keys())):
        raise ValueError(f"the model's code and the processor's both have {', '.join(shared)}; rename the model's")
    variant = _variant_of(processor)
    lock = Lock(
        variant,
        pins={
            "tokenizer": processor.vocabulary_name,
            "image_settings": CUSTOM if variant == CUSTOM else str(IMAGE_SETTINGS),
        },
        files={name: sha256(content) for name, content in files.items()},
        fingerprints=json.loads(files[CONFIG])["fingerprints"],
        model=model.digests if model else {},
    )
    files |= {LOCK: lock.to_bytes(), CARD: model_card(processor, model, lock, repo), ATTRIBUTES: lock.git_attributes()}
    return lock, files


def _variant_of(processor: DIVEdocProcessor) -> str:
    ours = processor.image_processor.to_dict()
    return next((name for name, size in VARIANTS.items() if DIVEdocImageProcessor(size=size).to_dict() == ours), CUSTOM)


def _write_with_model(out: Path, files: Mapping[str, bytes], model: Model, earlier_files: Collection[str]) -> None:
    """Nothing is replaced until all is on the disk. The two configs come last, so a cut-off build does not load."""
    drafts, drafted = out / MODEL_DRAFTS, {**model.files, CONFIG: files[CONFIG]}
    names = sorted(drafted, key=lambda name: name in (MODEL_CONFIG, CONFIG))
    make_folder(drafts)
    try:
        for name in names:
            _write_draft(drafts / name, drafted[name])
        model_config_first = sorted(earlier_files, key=lambda name: name != MODEL_CONFIG)
        write_processor(out, {**files, CONFIG: UNFINISHED_CONFIG}, retire=model_config_first)
        for name in names:
            (drafts / name).replace(out / name)
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def _write_draft(path: Path, file: bytes | Path) -> None:
    try:
        if isinstance(file, Path):
            shutil.copyfile(file, path)
        else:
            path.write_bytes(file)
    except OSError as error:
        message = f"cannot write {path.parents[1] / path.name} ({error.strerror}); nothing was changed"
        raise OSError(error.errno, message) from None


def _replaceable_files(out: Path, new_names: Collection[str]) -> list[str]:
    """What the folder holds, all of which must be from an earlier build: as it was left, or where it was cut off."""
    if not out.exists():
        return []
    if not out.is_dir():
        raise ValueError(f"{out} is a file; choose a new or empty folder")
    lock, is_cut_off = Lock.of(Repo(out)), UNFINISHED in own_config(Repo(out))

    def is_built(path: Path) -> bool:
        if path.suffix == DRAFT_SUFFIX or (is_cut_off and path.name in new_names):
            return True
        if not lock or not path.is_file():
            return False
        if path.name == ATTRIBUTES:
            return path.read_bytes() == lock.git_attributes()
        if path.name == CARD:
            return is_untouched(path.read_bytes())
        digest = (lock.files | lock.model).get(path.name)
        return path.name == LOCK or (digest is not None and digest == file_digest(path))

    paths = [path for path in sorted(out.iterdir()) if path.name not in ("__pycache__", MODEL_DRAFTS)]
    for path in paths:
        if not is_built(path):
            raise ValueError(f"{out} holds {path.name}, which is not as a build left it; choose a new or empty folder")
    return [path.name for path in paths]
