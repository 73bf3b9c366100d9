"""The options of a call: checked, and sorted into those of the token side and those of the pixel side."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from transformers import PreTrainedTokenizerFast

from .errors import shown
from .limits import check_count
from .settings import SETTING_NAMES
from .tensors import Device, DType

PADDINGS = {
    None: None,
    False: None,
    "do_not_pad": None,
    True: "longest",
    "longest": "longest",
    "max_length": "max_length",
}
TRUNCATIONS = {
    None: None, False: None, "do_not_truncate": None, True: "longest_first",
    "longest_first": "longest_first", "only_first": "only_first", "only_second": "only_second",
}  # fmt: skip
SIDES = {"left": "left", "right": "right"}
TENSOR_KINDS = {None: None, "pt": "pt", "np": "np"}

# transformers and trainers pass these to every processor. They are accepted as long as they are None, 0 or empty.
ACCEPTED_IF_EMPTY = {
    "videos", "audio", "return_offsets_mapping", "return_text_replacement_offsets", "return_overflowing_tokens",
    "return_special_tokens_mask", "return_length", "is_split_into_words", "stride", "verbose", "tools", "documents",
    "load_audio_from_video", "num_frames", "fps", "video_fps", "sampling_rate", "video_load_backend",
}  # fmt: skip
ALWAYS_ON = ("return_token_type_ids", "do_convert_rgb")
ACCESS_NAMES = ("image_root", "allowed_hosts", "page_limit")  # They belong to a deployment, and are never saved.
GROUPS = ("common_kwargs", "text_kwargs", "images_kwargs", "processor_kwargs")
NO_LENGTH_LIMIT = 10**9  # A model_max_length above this is transformers' way to say that there is none.


@dataclass(frozen=True)
class Options:
    """A call's options once they are checked. docs/api.md describes each."""

    padding: str | None
    padding_side: str
    pad_to_multiple_of: int
    truncation: str | None
    truncation_side: str
    max_length: int | None
    return_tensors: str | None
    return_attention_mask: bool
    return_mm_token_type_ids: bool
    dtype: DType | None
    device: Device | None
    access: dict[str, Any]  # by ACCESS_NAMES
    image: Mapping[str, Any]


def take(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove these options, and return those of them that are set."""
    return {name: value for name in names if (value := options.pop(name, None)) is not None}


def ungroup(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Merge options given as `text_kwargs={...}` and the like with those given directly."""
    flat = {name: value for name, value in kwargs.items() if name not in GROUPS}
    for group in GROUPS:
        for name, value in ungroup(kwargs[group]).items() if kwargs.get(group) else ():
            if flat.get(name) is not None and value is not None and flat[name] != value:
                raise ValueError(f"{name} is given twice, once in {group}; keep one")
            flat[name] = flat.get(name) if value is None else value
    return flat


def parse_options(kwargs: Mapping[str, Any], tokenizer: PreTrainedTokenizerFast) -> Options:
    rest = ungroup(kwargs)
    padding = _choice("padding", rest.pop("padding", None), PADDINGS)
    truncation, max_length = rest.pop("truncation", None), rest.pop("max_length", None)
    if truncation is None and padding is None and max_length is not None:
        truncation = True  # as a tokenizer takes it
    truncation = _choice("truncation", truncation, TRUNCATIONS)
    if max_length is not None:
        check_count("max_length", max_length)
    elif (truncation or padding == "max_length") and tokenizer.model_max_length < NO_LENGTH_LIMIT:
        max_length = tokenizer.model_max_length
    elif padding == "max_length":
        raise ValueError("padding='max_length' needs max_length; pass it, or use padding=True")
    multiple = rest.pop("pad_to_multiple_of", None) or 1
    check_count("pad_to_multiple_of", multiple)
    if max_length is not None and max_length % multiple and (truncation or padding == "max_length"):
        raise ValueError(f"max_length={max_length} is not a multiple of pad_to_multiple_of={multiple}; change one")
    for name in ALWAYS_ON:
        if rest.pop(name, None) is False:
            raise ValueError(f"{name} cannot be turned off, since the model needs it; leave it out")
    options = Options(
        padding=padding,
        padding_side=_choice("padding_side", rest.pop("padding_side", None) or tokenizer.padding_side, SIDES),
        pad_to_multiple_of=multiple,
        truncation=truncation,
        truncation_side=_choice("truncation_side", tokenizer.truncation_side, SIDES),
        max_length=max_length,
        return_tensors=tensor_kind(rest.pop("return_tensors", None)),
        return_attention_mask=rest.pop("return_attention_mask", None) is not False,
        return_mm_token_type_ids=bool(rest.pop("return_mm_token_type_ids", None)),
        dtype=rest.pop("dtype", None),
        device=rest.pop("device", None),
        access=take(rest, *ACCESS_NAMES),
        image={name: rest.pop(name) for name in SETTING_NAMES if name in rest},
    )
    if options.device is not None and options.return_tensors != "pt":
        raise ValueError("device needs torch tensors; pass return_tensors='pt'")
    for name, value in rest.items():
        if name not in ACCEPTED_IF_EMPTY:
            raise TypeError(f"unknown option {name!r}; check its spelling against the processor's docs")
        if value is not None and not (isinstance(value, (int, list)) and not value):
            raise ValueError(f"DIVE-Doc's processor does not support {name}; leave it out")
    return options


def tensor_kind(return_tensors: object) -> str | None:
    return _choice("return_tensors", return_tensors, TENSOR_KINDS)


def _choice[Choice](name: str, value: object, choices: Mapping[Any, Choice]) -> Choice:
    value = getattr(value, "value", value)  # transformers has an enum for each of these
    if not isinstance(value, Hashable) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {shown(value)}")
    return choices[value]
