"""Digests of what a processor gives for fixed pages and texts, so that any installation can prove it gives the same.

Never change a case's input, since saved digests refer to it by name. Add a new case instead.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image
from transformers import ProcessorMixin
from transformers.image_processing_utils import BaseImageProcessor

from ..base.files import json_bytes, sha256
from ..base.settings import Settings
from ..tokens.conversation import CHAT_TEMPLATE, is_builtin_template, split_templates
from ..tokens.tokenizer import vocabulary_name
from ..tokens.vocabulary import Vocabulary
from .cases import library_versions
from .digests import REFERENCE_DIGESTS, REFERENCE_SETTINGS
from .parts import TOKEN_FLAGS

Digests = dict[str, str]
Fingerprints = dict[str, Digests]  # by stage: "pixels" and "tokens"

TEXT = "Résumé № 7 — 合计 ¥1,280.50 🙂  <b>due</b>\tby 5/4?"


def pattern(width: int, height: int, channels: int) -> np.ndarray:
    """A checkerboard of grey and black-and-white noise. It is integer arithmetic, so no library can change it."""
    y, x, channel = (axis.astype(np.uint32) for axis in np.ogrid[:251, :241, :channels])
    noise = (x * 73_856_093 ^ y * 19_349_663 ^ channel * 83_492_791) * np.uint32(2_654_435_761) >> 24
    tile = np.where((x // 16 + y // 16) % 2, noise, noise // 128 * 255).astype(np.uint8)
    return np.tile(tile, (height // 251 + 1, width // 241 + 1, 1))[:height, :width].squeeze()


def _turned_photo() -> Image.Image:
    image = Image.fromarray(pattern(640, 480, 4))
    image.getexif()[ExifTags.Base.Orientation] = 6
    return image


PAGES: dict[str, Callable[[], Image.Image]] = {
    "enlarged": lambda: Image.fromarray(pattern(850, 1100, 3)),
    "shrunk": lambda: Image.fromarray(pattern(3301, 2550, 1)).convert("RGB"),
    "square": lambda: Image.fromarray(pattern(2048, 2048, 1)),
    "reduced-tall": lambda: Image.fromarray(pattern(301, 1627, 1)),
    "reduced-wide": lambda: Image.fromarray(pattern(1499, 277, 1)),
    "turned-transparent": _turned_photo,
    "sixteen-bit": lambda: Image.fromarray(pattern(500, 600, 1).astype(np.uint16) * 255),
}


def pixel_digests(image_processor: BaseImageProcessor) -> Digests:
    def digest(page: Image.Image) -> str:
        try:
            pixels = image_processor(page, random_padding=False)["pixel_values"][0]
        except ValueError:  # Some settings refuse pages that are larger than the canvas, which is behaviour too.
            return "refused"
        return hashlib.sha256(pixels).hexdigest()

    return {name: digest(draw()) for name, draw in PAGES.items()}


def token_digests(processor: ProcessorMixin) -> Digests:
    page, tokenizer = Image.new("L", (8, 8)), processor.tokenizer
    bos, eos = tokenizer.bos_token, tokenizer.eos_token
    small = {"size": 8, "do_resize": True, "do_thumbnail": True, "random_padding": False}
    question = [{"type": "image", "image": page}, {"type": "text", "text": TEXT}]
    chat = [("user", question), ("assistant", "Yes"), ("user", "Why?"), ("assistant", TEXT)]
    tags = {"label2id": ["O", "B-SUM", "I-SUM"], "label_all_tokens": True}
    regions = processor.encode_regions([{"box": (10, 20, 300, 450), "label": "sum", "seg": range(16)}], (640, 480))
    template, named = split_templates(processor.chat_template)
    outputs = {
        "question": processor(page, TEXT, **small),
        "answers": processor(page, ["Total?\n", TEXT], suffix=[TEXT, ""], padding=True, **small),
        "right-padded": processor(page, ["", TEXT], padding=True, padding_side="right", pad_to_multiple_of=8, **small),
        "truncated": processor(
            page, TEXT, suffix=TEXT, truncation=True, max_length=processor.image_seq_length + 12, **small
        ),
        "marks": processor([page, page], "Is <image> like <image> here?", return_mm_token_type_ids=True, **small),
        "controls": processor(page, f"<image>Is <image> {bos} text?", suffix=f"{eos}<pad><loc0007><seg001>", **small),
        "rendered": processor(page, f"<image>{bos}Who?\nMe{eos}When?\nNow{eos}", add_special_tokens=False, **small),
        "completion": processor(text=f"{TEXT}{eos}", add_special_tokens=False),
        "conversation": processor.apply_chat_template(
            chat, CHAT_TEMPLATE, tokenize=True, return_dict=True, return_assistant_tokens_mask=True, **small
        ),
        "template": {"text": "" if is_builtin_template(template) else template.strip()},
        **({"named-templates": named} if named else {}),
        "words": processor.encode_words(["Résumé", "", "1,280", eos], ["O", "O", "B-SUM", "O"], text="Sum?", **tags),
        "regions": {"text": regions, "ids": processor(text=regions, add_special_tokens=False)["input_ids"]},
    }
    digests = {}
    for name, output in outputs.items():
        tokens = {key: value for key, value in output.items() if key != "pixel_values"}
        digests[name] = sha256(json.dumps(tokens, sort_keys=True).encode())  # Recorded digests depend on this format.
    return digests | {"vocabulary": vocabulary_digest(tokenizer.backend_tokenizer.to_str())}


def vocabulary_digest(tokenizer_json: str | bytes) -> str:
    """It covers what decides the ids, and not the formatting, in which versions of the tokenizers library differ."""
    content = json.loads(tokenizer_json)
    model, tokens = content["model"], content["added_tokens"]
    pieces = sorted(model["vocab"].items(), key=itemgetter(1)) if isinstance(model["vocab"], dict) else model["vocab"]
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model.get("merges", ())]
    added = sorted([token[field] for field in ("id", "content", *TOKEN_FLAGS)] for token in tokens)
    return sha256(json_bytes([pieces, merges, added], one_line=True))


def behaviour_settings(processor: ProcessorMixin) -> dict[str, object]:
    """For each stage, all that users can change and that its digests depend on."""
    settings, tokenizer = processor.image_processor.settings(), processor.tokenizer
    vocabulary = Vocabulary(tokenizer)
    tokens = vocabulary_name(tokenizer), vocabulary.size, tokenizer.get_added_vocab(), list(vocabulary.controls)
    sides = tokenizer.padding_side, tokenizer.truncation_side
    prompt = processor.image_seq_length, split_templates(processor.chat_template)
    region_settings = settings if processor.region_frame == "canvas" else None
    return {
        "pixels": replace(settings, random_padding=False, input_data_format=None),
        "tokens": (tokens, sides, prompt, region_settings),
    }


class SavedFingerprints(NamedTuple):
    """The fingerprints that a processor was loaded with, and the settings that they were made under."""

    digests: Fingerprints
    settings: Mapping[str, object]


def trusted_fingerprints(processor: ProcessorMixin, saved: SavedFingerprints | None) -> Fingerprints:
    """The digests that were saved or are constants, for each stage whose settings still match theirs."""
    now = behaviour_settings(processor)
    known: Fingerprints = {}
    if saved:
        unchanged = [stage for stage in saved.digests if saved.settings.get(stage) == now.get(stage)]
        known = {stage: saved.digests[stage] for stage in unchanged}
    for name, settings in REFERENCE_SETTINGS.items():
        if now["pixels"] == Settings.parse(settings):
            known.setdefault("pixels", REFERENCE_DIGESTS[name])
    return known


def fingerprints_to_save(processor: ProcessorMixin, saved: SavedFingerprints | None) -> Fingerprints:
    fingerprints = trusted_fingerprints(processor, saved)
    if "pixels" not in fingerprints:
        _check_installation(processor)  # A drifted installation must not certify new settings either.
        fingerprints["pixels"] = pixel_digests(processor.image_processor)
    if "vocabulary" not in fingerprints.get("tokens", {}):  # Release 1 did not record that case.
        fingerprints["tokens"] = token_digests(processor) | fingerprints.get("tokens", {})
    return fingerprints


def verify(processor: ProcessorMixin, saved: SavedFingerprints | None) -> None:
    expected = trusted_fingerprints(processor, saved)
    if saved and (changed := sorted(saved.digests.keys() - expected.keys())):
        raise ValueError(
            f"the settings for {' and '.join(changed)} were changed after loading, so the recorded fingerprints do not "
            "apply; verify before changing them, or save_pretrained and load that"
        )
    if "pixels" in expected:
        _compare("pixels", expected["pixels"], pixel_digests(processor.image_processor))
    else:
        _check_installation(processor)
    if "tokens" in expected:
        _compare("tokens", expected["tokens"], token_digests(processor))


def _check_installation(processor: ProcessorMixin) -> None:
    name = "paligemma-896" if processor.image_processor.layout == "stretch" else "frd"
    reference = type(processor.image_processor)(**REFERENCE_SETTINGS[name])
    _compare("pixels", REFERENCE_DIGESTS[name], pixel_digests(reference))


def _compare(stage: str, expected: Digests, actual: Digests) -> None:
    if wrong := [name for name, digest in expected.items() if actual.get(name) != digest]:
        raise ValueError(
            f"the {stage} stage does not reproduce its fingerprints ({', '.join(wrong)}) on {library_versions()}; "
            "restore any edited file, or go back to library versions that passed"
        )
