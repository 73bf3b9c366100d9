"""The processor that --repo names."""

from transformers import AutoProcessor, ProcessorMixin

from ...embedded import embedded_processor
from ...hub.repo import Repo
from ...hub.save import own_config
from ...processing import DIVEdocProcessor
from ..paths import named_repo


def parse_repo(repo: str | None, revision: str | None) -> Repo | None:
    if revision and not repo:
        raise ValueError("--revision picks a version of --repo; pass both")
    return named_repo(repo, revision) if repo else None


def package_processor(repo: Repo | None) -> DIVEdocProcessor:
    return DIVEdocProcessor.from_pretrained(repo.source, **repo.options) if repo else embedded_processor()


def load_processor(repo: Repo | None) -> ProcessorMixin:
    """With the repo's own code, if it has ours."""
    if repo and own_config(repo):
        return AutoProcessor.from_pretrained(repo.source, trust_remote_code=True, **repo.options)
    return package_processor(repo)
