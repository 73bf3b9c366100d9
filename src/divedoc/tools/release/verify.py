"""Verify a release: its hashes first, and only then its code, in a process of its own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from ...base.errors import counted
from ...base.files import write_files
from ...hub.cases import library_versions, read_cases
from ...hub.names import CONFIG
from ...hub.repo import Repo
from ..paths import named_repo
from .contents import check_model_files, hashed_files, loaded_files
from .lock import CUSTOM, LOCK, Lock
from .pinned_load import pinned_load

IMPORT = "from transformers import AutoProcessor"
# What runs in the fresh process. Cases are checked by this package, since release 1 cannot check them.
CHECK = """
import sys
sys.path[:] = filter(None, sys.path)  # Otherwise a file in the current folder could shadow a library.
import atexit, gc, pathlib
gc.set_threshold(200_000)  # These two save about a second.
atexit.register(gc.freeze)
try:
    exec(sys.argv[1])
    if sys.argv[2]:
        from divedoc.hub.cases import check_cases
        check_cases(processor, pathlib.Path(sys.argv[2]))
    processor.verify()
except Exception as error:
    cause = " ".join(str(error).split()) or type(error).__name__
    pathlib.Path(sys.argv[3]).write_text(cause, "utf-8", "replace")
    sys.exit(1)
"""


def verify_release(
    source: str,
    revision: str | None = None,
    *,
    upstream: bool = False,
    from_hub: bool = False,
    with_model: bool = True,
    cases: Path | None = None,
) -> str:
    """Returns a line that says what was checked, or raises. `from_hub` loads the repo by its name, as users do."""
    count = len(read_cases(cases)["cases"]) if cases else 0
    release = named_repo(source, revision)
    lock = Lock.of(release)
    with tempfile.TemporaryDirectory() as scratch:
        # A copy is run, so that only the bytes that were hashed can be loaded.
        copy = Path(scratch, "release")
        write_files(copy, hashed_files(release, lock) if lock else _unlocked_files(release))
        notes = [f"{len(lock.files)} file hashes" if lock else f"no {LOCK}, so no hashes"]
        if lock and lock.model and with_model:
            notes.append(check_model_files(release, lock))
        load = f"{IMPORT}\nprocessor = AutoProcessor.from_pretrained({str(copy)!r}, trust_remote_code=True)"
        _run_check(pinned_load(release.source, str(release.commit)) if from_hub else load, cases, Path(scratch))
        notes.append("pixel and token fingerprints")
        if cases:
            notes.append(f"{counted(count, 'row')} of {cases}")
        if upstream:
            notes.append(_compare_upstream(copy))
    return f"verified {release}: {'; '.join(notes)} ({library_versions()})"


def verify_cases(cases: Path, revision: str | None = None, *, upstream: bool = False) -> str:
    """Verify the processor that the cases were recorded with."""
    recorded = read_cases(cases).get("processor")
    if recorded:
        source = str(cases.absolute().parent / recorded["folder"]) if "folder" in recorded else recorded["repo"]
        if revision:  # It takes the place of the recorded commit.
            source = source.partition("@")[0]
        return verify_release(source, revision, upstream=upstream, cases=cases)
    from ...embedded import embedded_processor

    with tempfile.TemporaryDirectory() as folder:
        embedded_processor().save_pretrained(folder)
        report = verify_release(folder, revision, upstream=upstream, cases=cases)
    return report.replace(folder, "the embedded processor")


def _unlocked_files(release: Repo) -> dict[str, bytes]:
    """The checkout and saved folders have fingerprints but no lock."""
    config = release.json(CONFIG)
    if "lock" in config:
        try:
            release.path(LOCK)  # Offline, this says that it was never cached.
        except FileNotFoundError:
            raise FileNotFoundError(f"{release} is a release that has lost its {LOCK}; fetch it again") from None
    if "fingerprints" not in config:
        raise ValueError(f"{release} records no fingerprints; load it with DIVEdocProcessor and save it again")
    return loaded_files(release)


def _run_check(load: str, cases: Path | None, scratch: Path) -> None:
    # An empty module cache, since transformers 4 would reuse the modules of any folder with the same name.
    environment = os.environ | {"HF_MODULES_CACHE": str(scratch / "modules")}
    report = scratch / "cause.txt"  # not standard error, to which libraries write as the process ends
    report.write_text("")
    result = subprocess.run(
        [sys.executable, "-c", CHECK, load, cases.absolute() if cases else "", report],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode:
        last_words = (result.stderr.strip() or f"the check died with status {result.returncode}").splitlines()[-1]
        cause = report.read_text("utf-8") or last_words
        raise ValueError(cause if library_versions() in cause else f"loading failed on {library_versions()}: {cause}")


def _compare_upstream(folder: Path) -> str:
    # Imported here: nothing else in this process needs torch, which takes seconds to load.
    from ...hub.pins import IMAGE_SETTINGS
    from ...image_processing import DIVEdocImageProcessor
    from ...processing import DIVEdocProcessor
    from ...published import pinned_image_settings
    from ...tokens.tokenizer import tokenizer_files
    from .source import load_tokenizer

    saved = DIVEdocProcessor.from_pretrained(folder)
    if saved.vocabulary_name == CUSTOM:
        raise ValueError(
            "the vocabulary came from a folder or has added tokens, so it has no upstream; drop --upstream"
        )
    if tokenizer_files(saved.tokenizer) != tokenizer_files(load_tokenizer(saved.vocabulary_name)):
        raise ValueError(
            f"tokenizer.json or tokenizer_config.json differs from {saved.vocabulary_name}; build it again"
        )
    ours = saved.image_processor.to_dict()
    variant = {name: ours[name] for name in ("size", "image_seq_length")}  # The one thing that DIVE-Doc changes.
    theirs = DIVEdocImageProcessor.from_dict(pinned_image_settings(), **variant).to_dict()
    if differing := [name for name in ours if ours[name] != theirs[name]]:
        raise ValueError(f"the image settings in {CONFIG} differ from {IMAGE_SETTINGS} in {', '.join(differing)}")
    return "tokenizer and image settings as upstream"
