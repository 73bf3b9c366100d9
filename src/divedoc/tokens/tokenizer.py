"""Bring a tokenizer into the one form that every version of transformers reads alike.

That form is the generic fast class over a `tokenizer.json`. Model-specific classes rebuild the file on transformers 5.
"""

import copy
import json
from collections.abc import Mapping
from typing import Any

from tokenizers import AddedToken, Tokenizer
from transformers import PreTrainedTokenizerFast

from ..base.options import NO_LENGTH_LIMIT
from .vocabulary import IMAGE_TOKEN, REGION_TOKENS, clone_backend

TOKEN_ROLES = ("bos_token", "eos_token", "pad_token", "unk_token")
PREFERENCES = ("padding_side", "truncation_side", "model_max_length", "clean_up_tokenization_spaces")
FIXED = {"model_input_names": ["input_ids", "attention_mask"], "additional_special_tokens": [IMAGE_TOKEN]}
DEFAULTS = {"padding_side": "left", "truncation_side": "right", "clean_up_tokenization_spaces": False}


def vocabulary_name(tokenizer: PreTrainedTokenizerFast) -> str:
    """'embedded', 'REPO@COMMIT' or 'custom'. It is kept in the tokenizer's config, so it is saved with that."""
    added = tokenizer.backend_tokenizer.get_added_tokens_decoder()
    # DIVE-Doc's own tokens are registered last, so whatever follows them has been added since.
    is_extended = bool(added) and added[max(added)].content not in (IMAGE_TOKEN, *REGION_TOKENS)
    return "custom" if is_extended else tokenizer.init_kwargs.get("vocabulary", "custom")


def adopt_tokenizer(tokenizer: PreTrainedTokenizerFast) -> PreTrainedTokenizerFast:
    """This tokenizer if `assemble` made it, and otherwise a copy that has DIVE-Doc's tokens."""
    if not isinstance(getattr(tokenizer, "backend_tokenizer", None), Tokenizer):
        raise TypeError(f"tokenizer must be a fast one, as AutoTokenizer gives, not {type(tokenizer).__name__}")
    backend = tokenizer.backend_tokenizer
    if "vocabulary" in tokenizer.init_kwargs and not _missing_tokens(backend):
        return tokenizer
    added = [token for _, token in sorted(backend.get_added_tokens_decoder().items())]
    return assemble({"tokenizer_object": clone_backend(backend, added)}, _config(tokenizer))


def assemble(vocabulary: Mapping[str, Any], config: Mapping[str, Any]) -> PreTrainedTokenizerFast:
    """Build the tokenizer from a file or an object, and register the tokens that DIVE-Doc needs."""
    roles = {
        role: token["content"] if isinstance(token, dict) else token
        for role in TOKEN_ROLES
        if (token := config.get(role))
    }
    for role in ("bos_token", "eos_token"):
        if role not in roles:
            raise ValueError(f"the tokenizer has no {role}, which every row needs; set one, or use PaliGemma's")
    roles.setdefault("pad_token", "<pad>")
    preferences = DEFAULTS | {name: config[name] for name in PREFERENCES if config.get(name) is not None}
    tokenizer = PreTrainedTokenizerFast(
        **vocabulary,
        **roles,
        **preferences,
        vocabulary=config.get("vocabulary", "custom"),
        **copy.deepcopy(FIXED),
    )
    backend = tokenizer.backend_tokenizer
    backend.add_tokens(_missing_tokens(backend))
    backend.post_processor = None  # Rows place their own BOS.
    return tokenizer


def tokenizer_files(tokenizer: PreTrainedTokenizerFast) -> tuple[dict[str, Any], dict[str, Any]]:
    """tokenizer.json and tokenizer_config.json, free of whatever the library version or an earlier call left behind."""
    vocabulary = json.loads(tokenizer.backend_tokenizer.to_str())
    vocabulary |= {"truncation": None, "padding": None, "post_processor": None}
    return vocabulary, _config(tokenizer) | FIXED | {"tokenizer_class": "PreTrainedTokenizerFast"}


def _config(tokenizer: PreTrainedTokenizerFast) -> dict[str, Any]:
    config = {name: str(token) for name in TOKEN_ROLES if (token := getattr(tokenizer, name)) is not None}
    config |= {name: getattr(tokenizer, name) for name in PREFERENCES}
    if tokenizer.model_max_length >= NO_LENGTH_LIMIT:
        del config["model_max_length"]
    return config | {"vocabulary": vocabulary_name(tokenizer)}


def _missing_tokens(backend: Tokenizer) -> list[AddedToken]:
    # Loc and seg tokens are not special, so that `skip_special_tokens` keeps them.
    have = {token.content for token in backend.get_added_tokens_decoder().values()}
    wanted = [token for token in (IMAGE_TOKEN, *REGION_TOKENS) if token not in have]
    return [AddedToken(token, special=token == IMAGE_TOKEN, normalized=False) for token in wanted]
