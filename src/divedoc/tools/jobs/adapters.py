"""A PEFT adapter's folder or repo, and the base model that it names."""

from __future__ import annotations

import importlib.util
import warnings

from safetensors import safe_open
from transformers import PreTrainedModel

from ...hub.names import MODEL_CONFIG
from ...hub.repo import Repo

ADAPTER_CONFIG, ADAPTER_WEIGHTS = FILES_OF_AN_ADAPTER = "adapter_config.json", "adapter_model.safetensors"


class Adapter:
    def __init__(self, repo: Repo) -> None:
        if not importlib.util.find_spec("peft"):
            raise ValueError(f"{repo} holds an adapter, which needs PEFT; run `pip install peft`")
        self.repo, self.config = repo, repo.json(ADAPTER_CONFIG)
        name = self.config.get("base_model_name_or_path")
        way_out = f"set base_model_name_or_path in its {ADAPTER_CONFIG} to the folder or repo of that model"
        if not name:
            raise ValueError(f"{repo} holds an adapter that does not name its base model; {way_out}")
        try:
            self.base = Repo(name, revision=self.config.get("revision"))
            self.base.path(MODEL_CONFIG)
        except OSError as error:
            raise OSError(f"{repo} holds an adapter whose base model cannot be read ({error}); {way_out}") from None

    def vocabulary_size(self, base_size: int) -> int:
        """How many tokens have embeddings, the base model's and those that the adapter adds after them."""
        with safe_open(self.repo.path(ADAPTER_WEIGHTS), "pt") as weights:
            for name in weights.keys():  # noqa: SIM118 (it is no dict)
                if name.endswith(("embed_tokens.weight", "embed_tokens.base_layer.weight")):
                    return weights.get_slice(name).get_shape()[0]
        trained = self.config.get("trainable_token_indices") or []
        if isinstance(trained, dict):  # by layer
            trained = [id_ for name, ids in trained.items() if name.endswith("embed_tokens") for id_ in ids]
        size, ids = base_size, set(trained)
        while size in ids:
            size += 1
        return size

    def apply(self, model: PreTrainedModel) -> PreTrainedModel:
        """The adapter stays unmerged, as it was trained: merging in 16 bits would round much of it away."""
        from peft import PeftModel

        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*missing adapter keys")
            try:
                return PeftModel.from_pretrained(model, self.repo.source, **self.repo.options)
            except (UserWarning, RuntimeError) as error:
                raise ValueError(
                    f"the adapter {self.repo} does not fit its base model {self.base} ({str(error)[:300]}); "
                    f"name the model that it was trained on in its {ADAPTER_CONFIG}"
                ) from error
