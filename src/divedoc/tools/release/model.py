"""The model that `--with-model` releases: which of a folder's files it is made of, and whether they are whole."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from transformers.dynamic_module_utils import get_imports

from ...base.files import file_digest, json_bytes, sha256
from ...hub.flatten import hub_modules
from ...hub.names import MODEL_CONFIG
from ...hub.remote_code import reachable
from ...hub.repo import Repo
from ...model.configuration_dive import DIVEdocConfig
from ...model.modeling_dive import DIVEdocForConditionalGeneration, DIVEdocForTokenClassification
from ...processing import DIVEdocProcessor
from .listing import ADAPTER_CONFIG, GENERATION_CONFIG, WEIGHT_FILE, Listing
from .lock import FILE_NAME

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
SAVE_AGAIN = "load the model and call its save_pretrained on a new folder, with the processor's"
GEMMA_WIDTH = 2048  # of the narrowest decoder in a published PaliGemma
# The six that a release may need, and those that they bring.
LIBRARIES = {
    "transformers",
    "huggingface_hub",
    "numpy",
    "torch",
    "PIL",
    "safetensors",
    "tokenizers",
    "typing_extensions",
}
CLASSES = {
    "DIVEdoc": DIVEdocForConditionalGeneration,  # the name of DIVE-Doc's own class
    "DIVEdocForConditionalGeneration": DIVEdocForConditionalGeneration,
    "StubForConditionalGeneration": DIVEdocForConditionalGeneration,
    "DIVEdocForTokenClassification": DIVEdocForTokenClassification,
    "StubForTokenClassification": DIVEdocForTokenClassification,
}


@dataclass(frozen=True)
class Model:
    """`files` are those to write, with the weights as paths. There are none for a model that is on the Hub already."""

    config: Mapping[str, Any]
    digests: dict[str, str]
    files: Mapping[str, bytes | Path] = field(default_factory=dict)

    @property
    def is_tagger(self) -> bool:
        return _architecture(self.config).endswith("ForTokenClassification")

    @property
    def auto_class(self) -> str:
        return "AutoModelForTokenClassification" if self.is_tagger else "AutoModelForImageTextToText"

    def derives_from_gemma(self, has_gemma_vocabulary: bool) -> bool:
        """Weights do not record their origin. Any but a stub's count if they have Gemma's vocabulary or width."""
        width = self.config.get("text_config", {}).get("hidden_size", GEMMA_WIDTH)
        return not _architecture(self.config).startswith("Stub") and (has_gemma_vocabulary or width >= GEMMA_WIDTH)


def read_model(repo: Repo, processor: DIVEdocProcessor) -> Model:
    """None of its code is run, and of its weights only one chunk at a time is in memory."""
    names = Listing(repo).names
    config = _read_config(repo, names)
    processor.check_model(config)
    files: dict[str, bytes | Path] = {
        name: repo.read(name) for name in (MODEL_CONFIG, GENERATION_CONFIG) if name in names
    }
    files |= _code(repo, names, config)
    weights, index = _weight_files(repo, names)
    _check_weights(repo, config, weights, index)
    files |= weights | ({INDEX: repo.read(INDEX)} if index else {})
    digests = {name: file_digest(file) if isinstance(file, Path) else sha256(file) for name, file in files.items()}
    return Model(config, digests, files)


def _architecture(config: Mapping[str, Any]) -> str:
    return (config.get("architectures") or ["DIVEdoc"])[0]


def _known_class(config: Mapping[str, Any]) -> Any:
    """The class of ours that computes this model. None for PaliGemma, and for a user's subclass."""
    return CLASSES.get(_architecture(config)) if config.get("model_type") == DIVEdocConfig.model_type else None


def _read_config(repo: Repo, names: list[str]) -> dict[str, Any]:
    if ADAPTER_CONFIG in names:
        raise ValueError(
            f"{repo} holds an adapter, which needs PEFT and its base model to load; save model.merge_and_unload() "
            "in a new folder, with the processor"
        )
    if MODEL_CONFIG not in names:
        raise ValueError(f"{repo} has no {MODEL_CONFIG}; save the model there, or leave --with-model out")
    config = repo.json(MODEL_CONFIG)
    if config.get("quantization_config"):
        raise ValueError(f"{repo} is quantized, so it needs more libraries than a release may; save it unquantized")
    if config.get("transformers_weights"):
        raise ValueError(f"{MODEL_CONFIG} in {repo} names a weight file of its own; {SAVE_AGAIN}")
    return config


def _code(repo: Repo, names: list[str], config: Mapping[str, Any]) -> dict[str, bytes]:
    """The modules that were saved with the model, or else ours, with a config that names them."""
    auto_map, auto_class = config.get("auto_map") or {}, Model(config, {}).auto_class
    entries = {f"{auto_map[name].rpartition('.')[0]}.py" for name in ("AutoConfig", auto_class) if name in auto_map}
    if auto_class in auto_map and entries <= set(names):
        return {name: repo.read(name) for entry in entries for name in _imported_files(repo, entry)}
    if cls := _known_class(config):  # DIVE-Doc's own class does not import on transformers 5.
        auto_map = {"AutoConfig": "configuration_dive.DIVEdocConfig", auto_class: f"modeling_dive.{cls.__name__}"}
        rewritten = {**config, "architectures": [cls.__name__], "auto_map": auto_map}
        return hub_modules("model.modeling_dive") | {MODEL_CONFIG: json_bytes(rewritten)}
    if entries or config.get("model_type") == DIVEdocConfig.model_type:
        raise ValueError(
            f"{repo} does not hold the code that {auto_class} needs for {_architecture(config)}; {SAVE_AGAIN}"
        )
    return {}


def _imported_files(repo: Repo, entry: str) -> list[str]:
    names = list(reachable(entry, lambda name: repo.read(name).decode(errors="replace")))
    for name in names:
        if not FILE_NAME.fullmatch(name):
            raise ValueError(f"the model's code in {repo} has the file {name!r}; name it with letters and digits")
        try:
            libraries = set(get_imports(repo.path(name))) - sys.stdlib_module_names
        except SyntaxError as error:
            raise ValueError(f"{name} in {repo} is not valid Python ({error}); correct it") from None
        if others := sorted(libraries - LIBRARIES):
            raise ValueError(
                f"{name} in {repo} imports {', '.join(others)}, which those who load the release may lack; put the "
                "import inside `try`, or import from a file beside it, as in `from .modeling_dive import ...`"
            )
    return names


def _weight_files(repo: Repo, names: list[str]) -> tuple[dict[str, Path], dict[str, str]]:
    """The safetensors files, and for shards the index of which one holds each tensor."""
    index = repo.json(INDEX).get("weight_map", {}) if INDEX in names else {}
    if not isinstance(index, dict):
        raise ValueError(f"{INDEX} in {repo} is damaged; fetch or save the model again")
    shards = sorted(set(map(str, index.values())))
    missing = [name for name in shards if name not in names]
    # save_pretrained can leave the earlier save's index or single file behind.
    if WEIGHTS in names and (missing or shards in ([], [WEIGHTS])):
        return {WEIGHTS: repo.path(WEIGHTS)}, {}
    if WEIGHTS in names:
        raise ValueError(f"{repo} holds both {WEIGHTS} and shards, so one is from an earlier save; delete that one")
    if missing:
        raise ValueError(f"{repo} lacks {', '.join(missing)}, which {INDEX} lists; fetch or save the model again")
    if odd := [name for name in shards if not WEIGHT_FILE.fullmatch(name)]:
        raise ValueError(f"{INDEX} in {repo} lists {odd[0]}, which is not named as a shard is; {SAVE_AGAIN}")
    if shards:
        return {name: repo.path(name) for name in shards}, index
    if any(name.startswith("pytorch_model") for name in names):
        raise ValueError(f"{repo} holds pickled .bin weights, which can run code; to get safetensors, {SAVE_AGAIN}")
    raise ValueError(f"{repo} has no {WEIGHTS} and no shards; save the model there, or leave --with-model out")


def _check_weights(repo: Repo, config: Mapping[str, Any], files: Mapping[str, Path], index: Mapping[str, str]) -> None:
    """A tag never moves, so weights that could not load are refused now. Only their headers are read."""
    shapes: dict[str, list[int]] = {}
    for name, path in files.items():
        try:
            with safe_open(path, "numpy") as tensors:
                shapes |= {key: tensors.get_slice(key).get_shape() for key in tensors.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise ValueError(f"{name} in {repo} is damaged or cut short ({error}); fetch or save it again") from None
    wrong = [key for key in index if key not in shapes]
    if cls := _known_class(config):
        with torch.device("meta"):
            model = cls(DIVEdocConfig.from_dict(dict(config)))
        wrong += [key for key, weight in model.named_parameters() if shapes.get(key) != list(weight.shape)]
    if wrong:
        raise ValueError(
            f"the weights in {repo} lack {wrong[0]}, or have it in another shape than {MODEL_CONFIG} gives; "
            "save the model again, with any adapter merged"
        )
