"""DIVE-Doc's image processor: the training pipeline's settings and bits, behind transformers' interface."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import BatchFeature
from transformers.image_processing_utils import BaseImageProcessor

from .base.limits import check_count
from .base.options import Options, tensor_kind
from .base.settings import IMAGE_SEQ_LENGTH, SETTING_NAMES, Settings, overridden
from .base.tensors import Device, DType, Numbers
from .hub.pickling import Portable
from .hub.save import check_not_subclass, save_and_push, write_image_processor
from .hub.stock import CLASS_NAME, stock_settings
from .pages.documents import Images, Page, as_list, flatten, open_rows
from .pixels.canvas import draw, finish
from .pixels.values import parse_dtype, stack
from .sources.access import Access

AUTO_MAP = {"AutoImageProcessor": "image_processing_divedoc.DIVEdocImageProcessor"}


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

    def __setattr__(self, name: str, value: object) -> None:
        if name == "layout" and hasattr(self, "layout"):
            self.resample: int = overridden(vars(self), {name: value})["resample"]
        super().__setattr__(name, value)

    @classmethod
    def from_dict(cls, image_processor_dict: Mapping[str, Any], **kwargs: Any) -> Any:
        """Build from our config, or a stock Donut or SigLIP one."""
        given = {name: kwargs.pop(name) for name in SETTING_NAMES if name in kwargs}
        length = {"image_seq_length": kwargs.pop("image_seq_length")} if "image_seq_length" in kwargs else {}
        options = overridden(stock_settings({**image_processor_dict, **length}), given)
        return (cls(**options), kwargs) if kwargs.pop("return_unused_kwargs", False) else cls(**options)

    @classmethod
    def adopt(cls, image_processor: BaseImageProcessor) -> DIVEdocImageProcessor:
        """Ours as it is, or a new one with the settings of a stock Donut or SigLIP image processor."""
        if isinstance(image_processor, cls):
            return image_processor
        if not CLASS_NAME.fullmatch(type(image_processor).__name__):
            raise TypeError(
                f"image_processor must be Donut's, SigLIP's or DIVE-Doc's, not {type(image_processor).__name__}, "
                "whose code would never run; to change how pages are read, subclass DIVEdocImageProcessor"
            )
        if getattr(image_processor, "image_seq_length", None) is None:
            raise ValueError(
                "the image processor has no image_seq_length; set it to the model's number of tokens per page, "
                f"as in image_processor.image_seq_length = {IMAGE_SEQ_LENGTH}"
            )
        return cls.from_dict(image_processor.to_dict())

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any
    ) -> list[str]:
        """Write the settings and the code, for `AutoImageProcessor`."""
        check_not_subclass(self, DIVEdocImageProcessor)
        write = partial(write_image_processor, config=self.to_dict())
        return save_and_push(self, write, Path(save_directory), push_to_hub, kwargs)

    def to_dict(self) -> dict[str, Any]:
        # No image_processor_type: with one, transformers 4 warns on every load that the processor is slow.
        return self.settings().to_dict() | {"image_seq_length": int(self.image_seq_length), "auto_map": dict(AUTO_MAP)}

    def settings(self, **overrides: object) -> Settings:
        """The settings as they stand now, with a call's own on top."""
        if overrides.pop("do_convert_rgb", None) is False:
            raise ValueError("do_convert_rgb cannot be turned off, since the model needs it; leave it out")
        return Settings.parse(overridden({name: getattr(self, name) for name in SETTING_NAMES}, overrides))

    def preprocess(
        self,
        images: Images,
        *,
        return_tensors: str | None = None,
        dtype: DType | None = None,
        device: Device | None = None,
        image_root: str | os.PathLike[str] | None = None,
        allowed_hosts: str | Iterable[str] | None = None,
        **overrides: object,
    ) -> BatchFeature:
        settings = self.settings(**overrides)
        rows = [flatten([member]) for member in as_list(images) or [images]]
        if images is None or not any(rows):
            raise ValueError("there are no pages; pass an image, a file or a list of them")
        pages = [page for row in open_rows(rows, settings, Access.parse(image_root, allowed_hosts)) for page in row]
        return BatchFeature({"pixel_values": _draw(pages, settings, tensor_kind(return_tensors), dtype, device)})

    @property
    def is_customised(self) -> bool:
        ours = DIVEdocImageProcessor
        return type(self).preprocess is not ours.preprocess or type(self).__call__ is not ours.__call__

    def pixel_values(self, pages: Sequence[Page | None], settings: Settings, options: Options) -> Numbers:
        """For the processor, which has opened the pages already. A subclass's own `preprocess` gets upright images."""
        if not self.is_customised:
            return _draw(pages, settings, options.return_tensors, options.dtype, options.device)
        images = [page.decode().to_image() if page else Image.new("RGB", settings.size) for page in pages]
        output = {name: value for name in ("dtype", "device") if (value := getattr(options, name)) is not None}
        return self(images, return_tensors=options.return_tensors, **output, **options.image)["pixel_values"]

    def finish(self, pixel_values: Numbers, dtype: DType = torch.float32, **overrides: object) -> torch.Tensor:
        """Normalise the compact output of `dtype="uint8"` on the device that it is on, to the bits of a direct call."""
        pixels = pixel_values if isinstance(pixel_values, torch.Tensor) else torch.from_numpy(np.array(pixel_values))
        return finish(pixels, self.settings(**overrides), parse_dtype(dtype))


def _draw(
    pages: Sequence[Page | None], settings: Settings, kind: str | None, dtype: DType | None, device: Device | None
) -> Numbers:
    """Draw opened pages, and hand them over in the form that was asked for."""
    dtype = torch.float32 if dtype is None else parse_dtype(dtype)
    if kind != "pt" and (device is not None or dtype == torch.bfloat16):
        raise ValueError("device and bfloat16 need torch tensors; pass return_tensors='pt'")
    pixels = draw(pages, settings, dtype, None if device is None else torch.device(device))
    if kind is None:
        return [page.numpy() for page in pixels]
    if isinstance(pixels, list):
        if len({page.shape for page in pixels}) > 1:
            raise ValueError("without do_pad the pages differ in size; turn it on, or leave return_tensors out")
        pixels = stack(pixels)
    return pixels if kind == "pt" else pixels.numpy()
