"""Publish a release: one atomic commit, then a tag, then a check of what the Hub serves.

Every step can be repeated, so the way out of any failure is to run the same push again.
"""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

from ...base.files import write_files
from ...hub.names import MODEL_CONFIG
from ...hub.repo import Repo, hub_step
from .build import release_files
from .contents import check_model_files, differing, hashed_files
from .lock import Lock
from .model import Model
from .pinned_load import pinned_load
from .push_plan import Plan, Remote, parse_version, plan_push
from .source import Source
from .verify import verify_release

AGAIN = "no tag was moved; run the same push again to finish"


def push_release(
    repo: str,
    version: str,
    variant: str | None,
    tokenizer: str | None,
    *,
    dry_run: bool,
    public: bool,
    replace: bool,
    saved: str | None = None,
    with_model: bool = False,
) -> Iterator[str]:
    """Yields a line for each step."""
    if parse_version(version) is None:
        raise ValueError(f"the version {version!r} is not of the form X.Y.Z, such as 1.0.0")
    if repo.count("/") != 1:
        raise ValueError(f"the repo {repo!r} is not of the form OWNER/NAME")
    tag, api = f"v{version.removeprefix('v')}", HfApi()
    source, remote = Source.choose(variant, tokenizer, saved, with_model=with_model), Remote.read(repo)
    # A repeated push must build what its tag holds, whatever has happened on main since.
    base = Remote.read(repo, tag) if tag in remote.tags else remote
    model, model_notes = (source.model, []) if source.model else _released_model(base)
    # A model's code is its own, and may have the names of the stub's files.
    lock, files = release_files(source.processor, model, repo, with_stub=not (model or base.has_model))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "release")
        write_files(folder, files)  # Weights are uploaded from where they lie, and were hashed a moment ago.
        plan = plan_push(remote, source, folder, tag, replace=replace)
        verify_release(str(folder), with_model=False)
        yield f"built and verified {lock.variant}, vocabulary {lock.pins['tokenizer']}"
        yield from source.left_out(lock) + model_notes
        yield from _describe(remote, plan, tag, source.model, public=public)
        if dry_run:
            yield "dry run: nothing was changed"
            return
        if remote.head is None:
            with hub_step(f"create {repo}", "log in with a token that may write, and run the same push again"):
                api.create_repo(repo, private=not public, exist_ok=True)
            remote = Remote.read(repo)
            plan = plan_push(remote, source, folder, tag, replace=replace)
        if not plan.already_tagged:
            contents = {name: folder / name for name in files} | dict(model.files if model else {})
            title = f"Release {'model and processor' if with_model else 'processor'} {tag}"
            commit = _commit(api, remote, plan, contents, title)
            _check_holds(Repo(repo, revision=commit), lock)
            with hub_step(f"tag {commit} as {tag}", AGAIN):
                api.create_tag(repo, tag=tag, revision=commit)
    tagged = Repo(repo, revision=tag)
    if Lock.of(tagged) != lock:
        raise ValueError(f"{tag} of {repo} was taken by another release during this push; raise the version")
    yield verify_release(repo, tagged.commit, from_hub=True)
    yield f"{pinned_load(repo, str(tagged.commit), model.auto_class if model else None)}  # {tag}"


def _released_model(remote: Remote) -> tuple[Model | None, list[str]]:
    """The last release's model, which stays in the lock as long as its files are unchanged, and a line that says so."""
    earlier = remote.lock
    if not (remote.head and earlier and earlier.model):
        return None, []
    if changed := differing(earlier.model, remote.model_digests(also=earlier.model)):
        return None, [f"the repo's model was changed since its release ({', '.join(changed)}), so it leaves the lock"]
    return Model(remote.head.json(MODEL_CONFIG), earlier.model), ["keep the last release's model"]


def _describe(remote: Remote, plan: Plan, tag: str, model: Model | None, *, public: bool) -> Iterator[str]:
    if plan.already_tagged:
        yield f"{tag} already holds this release"
        return
    if remote.head is None:
        yield f"create {remote.repo} ({'public' if public else 'private'})"
    if plan.keeps_readme:
        yield "keep the repo's own README.md"
    yield from plan.settings
    for verb, names in (("upload", plan.uploads), ("delete", plan.deletions)):
        if names:
            yield f"{verb} {', '.join(names)}"
    files = [model.files.get(name) for name in plan.uploads] if model else []
    if size := sum(file.stat().st_size for file in files if isinstance(file, Path)):
        yield f"the weights to upload are {size / 1e6:,.1f} MB"
    yield f"tag {tag}"


def _commit(api: HfApi, remote: Remote, plan: Plan, contents: Mapping[str, bytes | Path], title: str) -> str:
    if remote.head is None:
        raise OSError(f"{remote.repo} cannot be read after it was created; check the token's rights, and push again")
    parent = str(remote.head.commit)
    operations = [CommitOperationAdd(name, contents[name]) for name in plan.uploads]
    operations += [CommitOperationDelete(name) for name in plan.deletions]
    if not operations:
        return parent
    with hub_step(f"commit to {remote.repo}, or another commit came first", AGAIN):
        return api.create_commit(remote.repo, operations, commit_message=title, parent_commit=parent).oid


def _check_holds(commit: Repo, lock: Lock) -> None:
    # If another commit left nothing to upload, the client returns that commit without checking its parent.
    try:
        if Lock.of(commit) != lock:
            raise ValueError("the lock is not ours")
        hashed_files(commit, lock)
        if lock.model:
            check_model_files(commit, lock)
    except (FileNotFoundError, ValueError) as error:
        raise OSError(f"another commit to {commit.source} came first ({error}); {AGAIN}") from None
