"""Text to ids and ids to bytes, without touching the state of the tokenizer that users hold."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from tokenizers import AddedToken, Encoding, Tokenizer
from transformers import PreTrainedTokenizerFast

from ..base.errors import BadValue

IMAGE_TOKEN = "<image>"
REGION_TOKENS = (*(f"<loc{index:04}>" for index in range(1024)), *(f"<seg{index:03}>" for index in range(128)))

# Byte-level vocabularies spell a printable byte as itself, and the other 68, in order, from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_UNPRINTABLE = sorted(set(range(256)) - set(_PRINTABLE))
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {chr(256 + n): byte for n, byte in enumerate(_UNPRINTABLE)}


def clone_backend(backend: Tokenizer, added: Iterable[AddedToken]) -> Tokenizer:
    """A tokenizer that shares the large model, but has no padding, truncation or automatic BOS."""
    clone = Tokenizer(backend.model)
    for part in ("normalizer", "pre_tokenizer", "decoder"):
        if getattr(backend, part) is not None:
            setattr(clone, part, getattr(backend, part))
    clone.add_tokens(list(added))
    return clone


class Snapshot:
    """A tokenizer's added tokens, and the private tokenizers built from them. Threads share it, unchanged."""

    def __init__(self, backend: Tokenizer, controls: Mapping[str, int]) -> None:
        self._backend, self.controls = backend, controls
        self.added: dict[int, AddedToken] = dict(sorted(backend.get_added_tokens_decoder().items()))
        self.special_ids = {id_ for id_, token in self.added.items() if token.special}
        self.token_bytes: dict[int, bytes] = {}
        self.prompt_tokenizer = self._treating_as_text(set(controls.values()))
        if backend.decode(self.prompt_tokenizer.encode("\n").ids) != "\n":
            raise ValueError(
                "the tokenizer cannot spell the newline that ends every question; use one like PaliGemma's"
            )

    @cached_property
    def word_tokenizer(self) -> Tokenizer:
        regions = set(REGION_TOKENS)
        region_ids = {id_ for id_, token in self.added.items() if token.content in regions}
        return self._treating_as_text({*self.special_ids, *self.controls.values(), *region_ids})

    def _treating_as_text(self, ids: set[int]) -> Tokenizer:
        """A tokenizer that treats these added tokens as ordinary text."""
        flags = ("single_word", "lstrip", "rstrip", "normalized")
        clone = clone_backend(
            self._backend,
            (
                AddedToken(token.content, special=id_ in ids, **{flag: getattr(token, flag) for flag in flags})
                for id_, token in self.added.items()
            ),
        )
        clone.encode_special_tokens = True
        return clone


# Not kept on the processor: a snapshot's caches grow with use, which would change the processor's pickle.
_snapshots: WeakKeyDictionary[PreTrainedTokenizerFast, Snapshot] = WeakKeyDictionary()


class Vocabulary:
    """A tokenizer as it stands now, for the length of one call."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast) -> None:
        self._tokenizer, self._backend = tokenizer, tokenizer.backend_tokenizer
        self.bos, self.eos = str(tokenizer.bos_token), str(tokenizer.eos_token)
        controls = (self.bos, self.eos, str(tokenizer.pad_token), IMAGE_TOKEN)
        self.bos_id, self.eos_id, self.pad_id, self.image_id = ids = [self.token_id(token) for token in controls]
        self.controls = dict(zip(controls, ids, strict=True))

    @cached_property
    def _snapshot(self) -> Snapshot:
        """Users may add tokens at any time. The only way to notice is to list them all, which takes 1 ms."""
        last, added = _snapshots.get(self._tokenizer), self._backend.get_added_tokens_decoder()
        if last is None or last.controls != self.controls or last.added != added:
            last = _snapshots[self._tokenizer] = Snapshot(self._backend, self.controls)
        return last

    @cached_property
    def newline(self) -> list[int]:
        return self.encode("\n")

    @property
    def unknown_id(self) -> int | None:
        return self._tokenizer.unk_token_id

    @property
    def special_ids(self) -> set[int]:
        return self._snapshot.special_ids

    def token_id(self, token: str) -> int:
        id_ = self._backend.token_to_id(token)
        if id_ is None:
            raise ValueError(f"the vocabulary has no token {token!r}; add it with processor.tokenizer.add_tokens")
        return id_

    @property
    def size(self) -> int:
        return max(self._backend.get_vocab_size(with_added_tokens=False), max(self._snapshot.added) + 1)

    def encode(self, text: str) -> list[int]:
        """Ids of a question or an answer. Control tokens spelled in it stay text; loc and seg tokens are tokens."""
        return self._encode(self._snapshot.prompt_tokenizer, text).ids if text else []

    def encode_words(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Ids, each one's word, and its character span in that word. No piece spans words, and all of it is text."""
        pieces = self._encode(self._snapshot.word_tokenizer, list(words))
        offsets = np.array(pieces.offsets, np.int64).reshape(-1, 2)
        return np.array(pieces.ids, np.int64), np.array(pieces.word_ids, np.int64), offsets

    def token_bytes(self, id_: int) -> bytes:
        """What a token spells, which may be part of a character. An id beyond the vocabulary spells nothing."""
        known = self._snapshot.token_bytes
        if id_ not in known:
            token = self._backend.id_to_token(id_) if id_ >= 0 else None
            if token is None:
                spelled = b""
            elif re.fullmatch("<0x[0-9A-F]{2}>", token):
                spelled = bytes.fromhex(token[3:5])
            else:
                # Decoded after a newline, because some decoders strip the space from the first token.
                text = self._backend.decode([*self.newline, id_], skip_special_tokens=False)[1:]
                partial = "\ufffd" in text and all(character in _BYTE_OF for character in token)
                spelled = bytes(_BYTE_OF[character] for character in token) if partial else text.encode()
            known[id_] = spelled
        return known[id_]

    def _encode(self, tokenizer: Tokenizer, text: str | list[str]) -> Encoding:
        try:
            pieces = tokenizer.encode(text, is_pretokenized=isinstance(text, list), add_special_tokens=False)
        except TypeError:  # which is how the library refuses a string that is not valid Unicode
            raise BadValue("holds half of a character; read its file again with the right encoding") from None
        if not set(self.controls.values()).isdisjoint(pieces.ids):  # Unigram models hold them as ordinary pieces.
            raise BadValue("spells a control token, which this tokenizer cannot keep as text; remove it from the text")
        return pieces
