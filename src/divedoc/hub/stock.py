"""The settings of stock image processors, as ours."""

import re
from collections.abc import Mapping
from typing import Any

# What stock configs hold besides settings. None of it changes a tensor.
BOOKKEEPING = {
    "auto_map", "image_processor_type", "feature_extractor_type", "processor_class", "_processor_class",
    "_valid_processor_keys", "default_to_square", "disable_grouping", "do_convert_rgb",
}  # fmt: skip
# The image processors that we can reproduce from their settings, each with the defaults that differ from ours.
DEFAULTS: dict[str, dict[str, object]] = {
    "DIVEdoc": {},
    "Donut": {},
    "Siglip": {"layout": "stretch", "size": 224, "resample": 3},
}
CLASS_NAME = re.compile(rf"({'|'.join(DEFAULTS)})(?:ImageProcessor(?:Fast|Pil)?|FeatureExtractor)")


def stock_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    name = config.get("image_processor_type") or config.get("feature_extractor_type") or "DIVEdocImageProcessor"
    if not (known := CLASS_NAME.fullmatch(name)):
        raise ValueError(
            f"the image settings are those of {name}, whose pixels this processor does not make; "
            "it reads DIVE-Doc's, Donut's and PaliGemma's (SigLIP)"
        )
    settings = {
        key: value
        for key, value in config.items()
        if key not in BOOKKEEPING and value is not None and (key, value) != ("do_center_crop", False)
    }
    if known[1] == "Siglip":
        if "image_seq_length" not in settings:
            raise ValueError(f"this {name} has no image_seq_length, so it is not PaliGemma's; pass the model's number")
        # SigLIP has neither step. They do nothing to a stretched page, but would change one that is not resized.
        settings["do_thumbnail"] = settings["do_pad"] = settings.get("do_resize", True)
    return DEFAULTS[known[1]] | settings
