"""Save a processor or an image processor into a folder, in place of what an earlier save left there."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..base.files import json_bytes, make_folder, write_files
from .names import CONFIG, IMAGE_CONFIG, SHADOWING_FILES, UNFINISHED
from .remote_code import IMAGE_PROCESSOR, PROCESSOR, reachable, remote_code
from .repo import Repo

# What transformers passes to every saver. None of it affects these files.
IGNORED_KWARGS = {"max_shard_size", "safe_serialization", "save_jinja_files", "legacy_serialization"}
IDENTITY = {"processor_class": "DIVEdocProcessor", "auto_map": {"AutoProcessor": "processing_divedoc.DIVEdocProcessor"}}
# It names our class, so that AutoProcessor raises our error rather than loading a bare tokenizer.
UNFINISHED_CONFIG = json_bytes(IDENTITY | {UNFINISHED: True})


def own_config(repo: Repo) -> dict[str, Any]:
    """Empty where the processor there is another's, or there is none."""
    with suppress(FileNotFoundError, ValueError):
        config = repo.json(CONFIG)
        if "format_version" in config or UNFINISHED in config:
            return config
    return {}


def own_modules(repo: Repo) -> dict[str, bytes]:
    """Our entry modules there, and what they import. Names cannot tell: DIVE-Doc's own files end in _divedoc.py too."""
    modules = {}

    def read(name: str) -> str:
        with suppress(FileNotFoundError):
            modules[name] = repo.read(name)
        return modules.get(name, b"").decode(errors="replace")

    if own_config(repo):
        reachable(f"{PROCESSOR}_divedoc.py", read)
    if repo.find(IMAGE_CONFIG) and b".DIVEdocImageProcessor" in repo.read(IMAGE_CONFIG):
        reachable(f"{IMAGE_PROCESSOR}_divedoc.py", read)
    return modules


def write_processor(folder: Path, files: Mapping[str, bytes], retire: Iterable[str] = ()) -> list[str]:
    """Write a processor in place of any that the folder holds. Other files, such as a model's, stay."""
    make_folder(folder)
    stale = [name for name in (*SHADOWING_FILES, *own_modules(Repo(folder)), *retire) if name not in files]
    config_last = {name: files[name] for name in sorted(files, key=lambda name: name == CONFIG)}
    return write_files(folder, config_last, remove=stale, in_progress_marker=UNFINISHED_CONFIG)


def write_image_processor(folder: Path, config: Mapping[str, object]) -> list[str]:
    make_folder(folder)
    stored = own_config(Repo(folder))
    if not stored:
        files = remote_code(IMAGE_PROCESSOR) | {IMAGE_CONFIG: json_bytes(config)}
        return write_files(folder, files, remove=own_modules(Repo(folder)).keys() - files.keys())
    if stored.get("image_processor") != config:
        raise ValueError(
            f"{folder} holds a processor with other image settings, and versions of transformers differ in which they "
            "would read; call save_pretrained on the processor, or choose another folder"
        )
    return [str(folder / CONFIG)]


def save_and_push(
    owner: Any, write: Callable[[Path], list[str]], folder: Path, push: bool, options: Mapping[str, object]
) -> list[str]:
    """`save_pretrained`, with transformers' options."""
    hub_options = {name: value for name, value in options.items() if name not in IGNORED_KWARGS and value is not None}
    if not push and (unknown := hub_options.keys() - {"token"}):
        raise TypeError(f"save_pretrained got options that it does not use: {', '.join(sorted(unknown))}")
    written = write(folder)
    if push:
        owner.push_to_hub(hub_options.pop("repo_id", folder.name), **hub_options)
    return written


def check_not_subclass(instance: object, base: type) -> None:
    if type(instance) is not base:
        raise TypeError(
            f"{type(instance).__name__} cannot be saved: its code would be left behind, and it would load as a plain "
            f"{base.__name__}; save one of those with the same settings, and build the subclass after loading"
        )
