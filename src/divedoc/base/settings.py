"""The image settings, checked once and frozen."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from .errors import shown
from .limits import MAX_PAGE_PIXELS, check_count

VARIANTS = {
    "frd": {"height": 2048, "width": 2048},
    "ard-hres": {"height": 2560, "width": 1920},
    "ard-lres": {"height": 1536, "width": 1536},
}
IMAGE_SEQ_LENGTH = 4096
# Donut keeps a page's shape and adds margins; PaliGemma stretches it. Each has its own filter for the first resize.
LAYOUT_FILTERS = {"letterbox": 2, "stretch": 3}
DATA_FORMATS = ("channels_first", "channels_last")

Size = tuple[int, int]  # (width, height), as in Pillow


@dataclass(frozen=True)
class Settings:
    """All that decides a page's tensor, as docs/pages.md describes it. The defaults are the `frd` checkpoint's."""

    size: Size = (2048, 2048)
    layout: str = "letterbox"
    do_resize: bool = True
    resample: int = 2
    do_thumbnail: bool = True
    do_align_long_axis: bool = False
    do_pad: bool = True
    random_padding: bool = False
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    image_mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    image_std: tuple[float, ...] = (0.5, 0.5, 0.5)
    data_format: str = "channels_first"
    input_data_format: str | None = None
    do_exif_transpose: bool = True

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Settings:
        """Read settings as configs and calls spell them. None stands for the default."""
        options = overridden({}, options)
        return cls(**{name: _parse(name, value) for name, value in options.items() if value is not None})

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {
            "size": {"height": self.size[1], "width": self.size[0]},
            "image_mean": list(self.image_mean),
            "image_std": list(self.image_std),
        }


SETTING_NAMES = tuple(field.name for field in fields(Settings))


def overridden(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Settings with others on top. A change of layout brings that layout's filter, unless one is named with it."""
    given = {name: value for name, value in given.items() if value is not None or name not in SETTING_NAMES}
    if "layout" in given and given["layout"] != stored.get("layout", Settings.layout):
        given.setdefault("resample", LAYOUT_FILTERS[_parse("layout", given["layout"])])
    return {**stored, **given}


def _parse(name: str, value: Any) -> Any:
    if name not in SETTING_NAMES:
        raise TypeError(f"unknown image option {name!r}; the options are {', '.join(SETTING_NAMES)}")
    if name == "size":
        return _parse_size(value)
    if name == "layout":
        if value not in tuple(LAYOUT_FILTERS):
            raise ValueError(f"layout must be 'letterbox' or 'stretch', not {shown(value)}")
        return str(value)
    if name in ("image_mean", "image_std"):
        values = _finite_numbers(value)
        if len(values) not in (1, 3) or (name == "image_std" and 0 in values):
            raise ValueError(
                f"{name} must be one finite number or three, and a deviation cannot be 0; got {shown(value)}"
            )
        return values * (3 // len(values))
    if name.endswith("data_format"):
        if value not in DATA_FORMATS:
            raise ValueError(f"{name} must be 'channels_first' or 'channels_last', not {shown(value)}")
        return DATA_FORMATS[DATA_FORMATS.index(value)]  # a plain string, where transformers' enum was given
    if name == "resample":
        if value not in range(6):
            raise ValueError(
                f"resample must be one of Pillow's filters 0 to 5, such as Image.BICUBIC, not {shown(value)}"
            )
        return int(value)
    if name == "rescale_factor":
        if len(values := _finite_numbers(value)) != 1:
            raise ValueError(f"rescale_factor must be a finite number, such as 1 / 255, not {shown(value)}")
        return values[0]
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {shown(value)}")
    return bool(value)


def _finite_numbers(value: Any) -> tuple[float, ...]:
    """Empty if there is anything else among them."""
    with suppress(TypeError, ValueError):
        values = tuple(map(float, np.ravel(value)))
        if all(map(math.isfinite, values)):
            return values
    return ()


def _parse_size(size: Any) -> Size:
    if isinstance(size, (list, tuple)) and len(size) == 2:
        width, height = size  # Donut's own configs hold this order.
    elif isinstance(size, (int, np.integer)):
        width = height = size
    else:
        edges = dict(size) if isinstance(size, Mapping) or hasattr(size, "height") else {}
        if {name for name, edge in edges.items() if edge is not None} != {"height", "width"}:
            raise ValueError(f"size must look like {{'height': 2048, 'width': 2048}}, not {shown(size)}")
        width, height = edges["width"], edges["height"]
    check_count("the width in size", width)
    check_count("the height in size", height)
    if int(width) * int(height) > MAX_PAGE_PIXELS:
        raise ValueError(f"size {width}x{height} is over the limit of {MAX_PAGE_PIXELS // 10**6} megapixels a page")
    return int(width), int(height)
