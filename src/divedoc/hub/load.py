"""Read a processor's parts from a repo, in our layout or a stock processor's."""

from __future__ import annotations

from typing import Any

from transformers import AutoTokenizer, PreTrainedTokenizerFast

from ..tokens.tokenizer import TOKEN_ROLES, assemble
from .names import CONFIG, FORMAT_VERSION, IMAGE_CONFIG, TEMPLATE, TOKENIZER_CONFIG, UNFINISHED, VOCABULARY
from .repo import Repo


def read_config(repo: Repo) -> dict[str, Any]:
    """The processor's config, with the image settings and the chat template in it, wherever they were stored."""
    config = repo.json(CONFIG) if repo.find(CONFIG) else {}
    if config.get(UNFINISHED):
        raise ValueError(f"a save into {repo} was cut off, so its files may not belong together; save it again")
    if config.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise ValueError(f"{repo} was saved by a newer divedoc; upgrade, or load it through AutoProcessor")
    if "image_processor" not in config:
        config["image_processor"] = repo.json(IMAGE_CONFIG)
    if "format_version" in config or repo.find(TEMPLATE):
        config["chat_template"] = repo.path(TEMPLATE).read_text(encoding="utf-8-sig")
    return config


def read_tokenizer(repo: Repo, **overrides: str) -> PreTrainedTokenizerFast:
    vocabulary, config = repo.path(VOCABULARY), repo.json(TOKENIZER_CONFIG)
    if not config.get("eos_token"):  # Older repos leave the control tokens to their class's defaults.
        stock = AutoTokenizer.from_pretrained(repo.source, trust_remote_code=False, **repo.options)
        config |= {role: getattr(stock, role) for role in TOKEN_ROLES}
    try:
        return assemble({"tokenizer_file": str(vocabulary)}, config | overrides)
    except Exception as error:  # The tokenizers library raises nothing more specific.
        raise ValueError(f"{vocabulary} is not a usable tokenizer: {error}") from error
