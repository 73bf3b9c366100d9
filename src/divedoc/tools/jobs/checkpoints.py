"""A model with its processor, as the command line takes them. None of the repo's code is run."""

from typing import Any

import psutil
import torch
from transformers import AutoModelForImageTextToText, PreTrainedModel

from ...base.errors import one_line
from ...base.files import file_digest, json_bytes, sha256
from ...hub.names import CONFIG, DATA_FILES, IMAGE_CONFIG, MODEL_CONFIG, SHADOWING_FILES
from ...hub.pins import MODEL
from ...hub.repo import Repo
from ...image_processing import DIVEdocImageProcessor
from ...model.check import ModelNeeds
from ...model.configuration_dive import DIVEdocConfig
from ...model.modeling_dive import DIVEdocForConditionalGeneration
from ...pixels.values import parse_dtype
from ...processing import DIVEdocProcessor
from ...published import pinned_tokenizer
from ..paths import named_repo
from .adapters import ADAPTER_CONFIG, FILES_OF_AN_ADAPTER, Adapter

FILES_OF_A_MODEL = ("*.safetensors", "*.bin", "config.json", "generation_config.json")
FULL_SIZE = 10**9  # weights; smaller models are quick enough in float32, which is exact
HEADROOM = 1.5  # the peak memory of an answer, over that of the weights


class Checkpoint:
    """Making one reads only the small files, so that what is missing shows before the weights are fetched."""

    def __init__(self, source: str | None) -> None:
        self.repo = named_repo(source or str(MODEL))
        is_adapter = not self.repo.find(MODEL_CONFIG) and self.repo.find(ADAPTER_CONFIG)
        self.adapter = Adapter(self.repo) if is_adapter else None
        self.base = self.adapter.base if self.adapter else self.repo
        self.config = self.base.json(MODEL_CONFIG)
        self.processor = self._processor()
        if self.adapter:
            self.config = self.adapter.resized(self.config, len(self.processor.tokenizer))
        self.processor.check_model(self.config)
        # Read once, so that `placement` and a later `load` agree on the number type.
        self._free_memory = psutil.virtual_memory().available

    def digest(self) -> str:
        """Differs where the weights or the processor do, wherever the folder lies."""
        if not self.adapter:
            return _digest(self.repo, FILES_OF_A_MODEL)
        return sha256(json_bytes([_digest(self.repo, FILES_OF_AN_ADAPTER), _digest(self.base, FILES_OF_A_MODEL)]))

    def placement(self, device: str | None = None, dtype: str | None = None) -> tuple[torch.device, torch.dtype]:
        """The device and the number type that `load` uses for these arguments. No weights are read."""
        target = _device(device)
        return target, parse_dtype(dtype) if dtype else self._dtype(target)

    def load(self, device: str | None = None, dtype: str | None = None) -> PreTrainedModel:
        is_ours = self.config.get("model_type") in (DIVEdocConfig.model_type, "divedoc_stub")
        loader = DIVEdocForConditionalGeneration if is_ours else AutoModelForImageTextToText
        target, number_type = self.placement(device, dtype)
        options = {"dtype": number_type, **self.base.options}
        model = loader.from_pretrained(self.base.source, **options, **({} if is_ours else {"trust_remote_code": False}))
        if self.adapter:
            model = self.adapter.apply(model, self.config["text_config"]["vocab_size"])
        try:
            return model.to(target)
        except torch.OutOfMemoryError:
            smaller = "load it in 16 bits (--dtype bfloat16), " if number_type == torch.float32 else ""
            raise MemoryError(
                f"the model does not fit in the free memory of {target}; "
                f"{smaller}stop other programs that use the device, or use another (--device cpu)"
            ) from None

    def _processor(self) -> DIVEdocProcessor:
        for repo in self.repo, self.base:
            if repo.find(CONFIG) or repo.find(IMAGE_CONFIG):
                return DIVEdocProcessor.from_pretrained(repo.source, **repo.options)
        needs = ModelNeeds.read(self.config)
        if not needs.canvas or not needs.page_length:
            raise ValueError(f"{self.repo} is neither a DIVE-Doc nor a PaliGemma model; pass one with --model")
        try:
            tokenizer = pinned_tokenizer()
        except OSError as error:
            raise OSError(f"{self.repo} has no processor, so it needs PaliGemma's vocabulary: {error}") from None
        return DIVEdocProcessor(
            DIVEdocImageProcessor(needs.page_length, size=needs.canvas[::-1], layout=needs.layout), tokenizer
        )

    def _dtype(self, device: torch.device) -> torch.dtype:
        if device.type == "cuda":
            return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
        weights = _decoder_weights(self.config.get("text_config", {}))
        if device.type == "cpu" and weights > FULL_SIZE and _has_bfloat16_instructions():
            return torch.bfloat16
        # Without them float32 is faster. But a full-size model takes 11 GB in it, and half as much in bfloat16.
        float32_bytes = 4 * weights
        return torch.float32 if HEADROOM * float32_bytes < self._free_memory else torch.bfloat16


def _decoder_weights(text: dict[str, Any]) -> int:
    """About how many weights Gemma has, which are nearly all of the model's."""
    width = text.get("hidden_size", 0)
    layer = width * (3 * text.get("intermediate_size", 0) + 4 * width)
    return text.get("num_hidden_layers", 18) * layer + text.get("vocab_size", 0) * width


def _has_bfloat16_instructions() -> bool:
    """Whether oneDNN can multiply in bfloat16 natively. Older torch cannot tell, and ARM's gain is unmeasured."""
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return torch.backends.mkldnn.is_available() and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def _digest(repo: Repo, model_files: tuple[str, ...]) -> str:
    if not repo.folder:
        return str(repo)
    patterns = (*model_files, *DATA_FILES, *SHADOWING_FILES)
    paths = sorted(path for pattern in patterns for path in repo.folder.glob(pattern))
    return sha256(json_bytes({path.name: file_digest(path) for path in paths}))


def _device(name: str | None) -> torch.device:
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"the device {name} cannot be used ({one_line(error)}); pass another, such as cpu") from None
