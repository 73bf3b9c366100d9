"""DIVE-Doc's image processor: Donut's settings and Donut's bits, behind transformers' interface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from transformers import BatchFeature
from transformers.image_processing_utils import BaseImageProcessor

from .pixels.canvas import draw, finish, parse_dtype
from .pages.documents import as_list, flatten, open_rows
from .limits import check_count
from .options import tensor_kind
from .pages.bitmap import PendingPage
from .hub.pickling import Portable
from .settings import IMAGE_SEQ_LENGTH, SETTING_NAMES, Settings

AUTO_MAP = {"AutoImageProcessor": "image_processing_divedoc.DIVEdocImageProcessor"}

# What stock configs hold besides settings: none of it changes a Donut tensor.
BOOKKEEPING = {
    "auto_map", "image_processor_type", "feature_extractor_type", "processor_class", "_processor_class",
    "default_to_square", "disable_grouping", "do_convert_rgb",
}  # fmt: skip


class DIVEdocImageProcessor(Portable, BaseImageProcessor):
    """Turns pages into `pixel_values`. Each setting is an attribute, and an option of the call.

    >>> from PIL import Image
    >>> DIVEdocImageProcessor()(Image.new("RGB", (850, 1100)), return_tensors="pt").pixel_values.shape
    torch.Size([1, 3, 2048, 2048])
    """

    model_input_names = ["pixel_values"]
    _auto_class = "AutoImageProcessor"

    def __init__(self, image_seq_length: int = IMAGE_SEQ_LENGTH, **settings: Any) -> None:
        check_count("image_seq_length", image_seq_length)
        super().__init__(image_seq_length=int(image_seq_length), **Settings.parse(settings).to_dict())

    @classmethod
    def from_dict(cls, image_processor_dict: Mapping[str, Any], **kwargs: Any) -> Any:
        """Build from our config or a stock Donut one."""
        options = {
            name: value
            for name, value in image_processor_dict.items()
            if name not in BOOKKEEPING and value is not None and (name, value) != ("do_center_crop", False)
        }
        options |= {name: kwargs.pop(name) for name in (*SETTING_NAMES, "image_seq_length") if name in kwargs}
        return (cls(**options), kwargs) if kwargs.pop("return_unused_kwargs", False) else cls(**options)

    @classmethod
    def adopt(cls, image_processor: Any) -> DIVEdocImageProcessor:
        """Ours as it is, or a new one with the settings of a stock Donut image processor."""
        if isinstance(image_processor, cls):
            return image_processor
        if not hasattr(image_processor, "do_thumbnail"):
            raise TypeError(f"image_processor must be Donut's or DIVE-Doc's, not {type(image_processor).__name__}")
        if getattr(image_processor, "image_seq_length", None) is None:
            raise ValueError(
                "the image processor has no image_seq_length; "
                f"set it to the model's tokens a page, as in image_processor.image_seq_length = {IMAGE_SEQ_LENGTH}"
            )
        return cls.from_dict(image_processor.to_dict())

    def to_dict(self) -> dict[str, Any]:
        # No image_processor_type: with one, transformers 4 warns on every load that the processor is slow.
        return self.settings().to_dict() | {"image_seq_length": int(self.image_seq_length), "auto_map": dict(AUTO_MAP)}

    def settings(self, **overrides: Any) -> Settings:
        """The settings as they stand now, with a call's own on top."""
        given = {name: value for name, value in overrides.items() if value is not None or name not in SETTING_NAMES}
        return Settings.parse({name: getattr(self, name) for name in SETTING_NAMES} | given)

    def preprocess(
        self, images: Any, *, return_tensors: Any = None, dtype: Any = None, device: Any = None, **overrides: Any
    ) -> BatchFeature:
        settings = self.settings(**overrides)
        rows = [flatten([member]) for member in as_list(images) or [images]]
        if images is None or not any(rows):
            raise ValueError("there are no pages; pass an image, a file or a list of them")
        pages = [page for row in open_rows(rows, settings) for page in row]
        return BatchFeature({"pixel_values": self.pixel_values(pages, settings, return_tensors, dtype, device)})

    def finish(self, pixel_values: Any, dtype: Any = torch.float32, **overrides: Any) -> torch.Tensor:
        """Normalise the compact output of `dtype="uint8"` on the device that it is on, to the bits of a direct call."""
        pixels = pixel_values if torch.is_tensor(pixel_values) else torch.tensor(np.asarray(pixel_values))
        return finish(pixels, self.settings(**overrides), parse_dtype(dtype))

    @staticmethod
    def pixel_values(
        pages: Sequence[PendingPage | None], settings: Settings, return_tensors: Any, dtype: Any, device: Any
    ) -> Any:
        """Draw opened pages, and hand them over in the form that was asked for."""
        kind = tensor_kind(return_tensors)
        dtype = torch.float32 if dtype is None else parse_dtype(dtype)
        if kind != "pt" and (device is not None or dtype == torch.bfloat16):
            raise ValueError("device and bfloat16 need torch tensors; pass return_tensors='pt'")
        pixels: Any = draw(pages, settings, dtype, None if device is None else torch.device(device))
        if kind is None:
            return [page.numpy() for page in pixels]
        if isinstance(pixels, list):
            if len({page.shape for page in pixels}) > 1:
                raise ValueError("without do_pad the pages differ in size; turn it on, or leave return_tensors out")
            pixels = torch.stack(pixels)
        return pixels if kind == "pt" else pixels.numpy()
