"""A processor's config, vocabulary and templates as files.

They are written in the one layout that every version of transformers loads alike, and read from a stock one too.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from ..base.files import json_bytes
from ..tokens.conversation import Templates, split_templates
from ..tokens.tokenizer import TOKEN_ROLES, assemble, tokenizer_files
from .names import CONFIG, FORMAT_VERSION, IMAGE_CONFIG, TEMPLATE, TOKENIZER_CONFIG, UNFINISHED, VOCABULARY
from .remote_code import PROCESSOR, remote_code
from .repo import Repo

TOKEN_FLAGS = ("special", "single_word", "lstrip", "rstrip", "normalized")


def processor_files(
    config: Mapping[str, object], tokenizer: PreTrainedTokenizerFast, templates: Templates
) -> dict[str, bytes]:
    """Every file of a saved processor. Equal processors give equal bytes, on any version of transformers."""
    vocabulary, tokenizer_config = tokenizer_files(tokenizer)
    template, named = split_templates(templates)
    return {
        **remote_code(PROCESSOR),
        VOCABULARY: json_bytes(vocabulary, one_line=True),
        TOKENIZER_CONFIG: json_bytes(tokenizer_config),
        TEMPLATE: template.encode(),
        CONFIG: json_bytes({**config, **({"named_chat_templates": named} if named else {})}),
    }


def read_config(repo: Repo) -> dict[str, Any]:
    """The processor's config, with the image settings and the chat template in it, wherever they were stored."""
    config = repo.json(CONFIG) if repo.find(CONFIG) else {}
    if config.get(UNFINISHED):
        raise ValueError(f"a save into {repo} was cut off, so its files may not belong together; save it again")
    if config.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise ValueError(f"{repo} was saved by a newer divedoc; upgrade, or load it through AutoProcessor")
    if "image_processor" not in config:
        config["image_processor"] = repo.json(IMAGE_CONFIG)
    return config | {"chat_template": _read_templates(repo, config)}


def _read_templates(repo: Repo, config: Mapping[str, Any]) -> Templates:
    stored = config.get("chat_template")
    if isinstance(stored, list):  # as tokenizers store named ones
        stored = {entry["name"]: entry["template"] for entry in stored}
    default, named = split_templates(stored)
    if "format_version" in config or repo.find(TEMPLATE):
        default = repo.path(TEMPLATE).read_text(encoding="utf-8-sig")
    if "format_version" not in config and repo.folder:
        named |= {path.stem: path.read_text("utf-8") for path in repo.folder.glob("additional_chat_templates/*.jinja")}
    named |= config.get("named_chat_templates", {})
    return {"default": default, **named} if named else default


def read_tokenizer(repo: Repo, **overrides: str) -> PreTrainedTokenizerFast:
    vocabulary, config = repo.path(VOCABULARY), repo.json(TOKENIZER_CONFIG)
    if not config.get("eos_token"):  # Older repos leave the control tokens to their class's defaults.
        stock = AutoTokenizer.from_pretrained(repo.source, trust_remote_code=False, **repo.options)
        config |= {role: getattr(stock, role) for role in TOKEN_ROLES}
    listed_tokens = _listed_tokens(repo, config)
    try:
        tokenizer = assemble({"tokenizer_file": str(vocabulary)}, config | overrides)
        ids = tokenizer.get_added_vocab()
        if all(token.content in ids and id_ in (None, ids[token.content]) for id_, token in listed_tokens):
            return tokenizer
        return assemble({"tokenizer_object": _with_tokens(vocabulary, listed_tokens)}, config | overrides)
    except Exception as error:  # The tokenizers library raises nothing more specific.
        raise ValueError(f"{vocabulary} is not a usable tokenizer: {error}") from error


def _listed_tokens(repo: Repo, config: Mapping[str, Any]) -> list[tuple[int | None, AddedToken]]:
    """The added tokens that the config files list, with any id that they state. `AutoTokenizer` adds them all."""

    def token(given: Any, **flags: bool) -> AddedToken:
        fields: dict[str, Any] = {"content": given, **flags} if isinstance(given, str) else flags | given
        return AddedToken(fields["content"], **{flag: fields[flag] for flag in TOKEN_FLAGS if flag in fields})

    numbered = {int(id_): token(given) for id_, given in config.get("added_tokens_decoder", {}).items()}
    if not numbered and "vocabulary" not in config and repo.find("added_tokens.json"):
        numbered = {id_: token(content) for content, id_ in repo.json("added_tokens.json").items()}
    special = [config.get(key) or () for key in ("additional_special_tokens", "extra_special_tokens")]
    names = chain.from_iterable(each.values() if isinstance(each, dict) else each for each in special)
    return [*sorted(numbered.items(), key=lambda pair: pair[0]), *((None, token(name, special=True)) for name in names)]


def _with_tokens(vocabulary: Path, tokens: Sequence[tuple[int | None, AddedToken]]) -> Tokenizer:
    backend = Tokenizer.from_file(str(vocabulary))
    added = {token.content for token in backend.get_added_tokens_decoder().values()}
    backend.add_tokens([token for _, token in tokens if token.content not in added])
    for id_, token in tokens:
        if id_ not in (None, found := backend.token_to_id(token.content)):
            raise ValueError(
                f"it gives {token.content} the id {found}, but {TOKENIZER_CONFIG} lists {id_}; correct one"
            )
    return backend
