"""Which files a folder or a Hub commit holds, and the hashes of its model's, without downloading any weights."""

import hashlib
import re
from collections.abc import Collection

from huggingface_hub import HfApi

from ...base.files import file_digest, sha256
from ...hub.names import MODEL_CONFIG
from ...hub.repo import Repo, hub_step

GENERATION_CONFIG = "generation_config.json"
ADAPTER_CONFIG = "adapter_config.json"
WEIGHT_FILE = re.compile(r"(model|pytorch_model|adapter_model)[\w.-]*\.(safetensors|bin)(\.index\.json)?")


def is_model_data(name: str) -> bool:
    """Whether transformers may read a file of this name when it loads a model.

    >>> is_model_data("model-00001-of-00003.safetensors"), is_model_data("training_args.bin")
    (True, False)
    """
    return name in (MODEL_CONFIG, GENERATION_CONFIG, ADAPTER_CONFIG) or bool(WEIGHT_FILE.fullmatch(name))


class Listing:
    """The files at the top level of a repo. `git_ids` and `lfs_digests` are the Hub's, so empty for a folder."""

    def __init__(self, repo: Repo) -> None:
        self.repo, files = repo, []
        if repo.folder:
            self.names = sorted(path.name for path in repo.folder.iterdir() if path.is_file())
        else:
            with hub_step(f"list the files of {repo}", repo=repo.source):
                entries = HfApi().list_repo_tree(repo.source, revision=repo.options.get("revision"))
                files = [entry for entry in entries if hasattr(entry, "blob_id")]
            self.names = sorted(file.path for file in files)
        self.git_ids = {file.path: file.blob_id for file in files}
        self.lfs_digests = {file.path: file.lfs.sha256 for file in files if file.lfs}

    def holds(self, name: str, content: bytes) -> bool:
        """Whether the Hub has this content under this name."""
        if name in self.lfs_digests:
            return self.lfs_digests[name] == sha256(content)
        git_id = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()
        return self.git_ids.get(name) == git_id

    def model_digests(self, also: Collection[str] = ()) -> dict[str, str]:
        """The SHA-256 of each weight file and model config that is there, and of those of `also` that are."""
        names = [name for name in self.names if is_model_data(name) or name in also]
        return {name: self.lfs_digests.get(name) or file_digest(self.repo.path(name)) for name in names}
