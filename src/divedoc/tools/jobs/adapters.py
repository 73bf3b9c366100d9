"""A PEFT adapter's folder or repo, and the base model that it names."""

import importlib.util
import warnings
from typing import Any

from safetensors import safe_open
from transformers import PreTrainedModel

from ...hub.names import MODEL_CONFIG
from ...hub.repo import Repo
from ...model.check import ModelNeeds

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

    def resized(self, config: dict[str, Any], tokens: int) -> dict[str, Any]:
        """The base model's config, with the embeddings that the adapter adds. `tokens` counts the processor's."""
        base_size = ModelNeeds.read(config).vocabulary_size or 0
        size, trained = self._stored_embeddings() or base_size, self._trained_ids()
        while size in trained:
            size += 1
        if max(trained, default=0) >= tokens or tokens <= base_size < size:
            raise ValueError(
                f"the adapter {self.repo} has learned tokens that the processor lacks; "
                "save the processor that it was trained with beside it"
            )
        return config | {"text_config": config.get("text_config", {}) | {"vocab_size": size}}

    def _stored_embeddings(self) -> int | None:
        with safe_open(self.repo.path(ADAPTER_WEIGHTS), "pt") as weights:
            for name in weights.keys():  # noqa: SIM118 (it is no dict)
                if name.endswith(("embed_tokens.weight", "embed_tokens.base_layer.weight")):
                    return weights.get_slice(name).get_shape()[0]
        return None

    def _trained_ids(self) -> set[int]:
        trained = self.config.get("trainable_token_indices") or []
        if isinstance(trained, dict):  # by layer
            return {id_ for name, ids in trained.items() if name.endswith("embed_tokens") for id_ in ids}
        return set(trained)

    def apply(self, model: PreTrainedModel, vocabulary_size: int) -> PreTrainedModel:
        """The adapter stays unmerged, as it was trained: merging in 16 bits would round much of it away."""
        from peft import PeftModel

        if vocabulary_size != model.config.get_text_config().vocab_size:
            model.resize_token_embeddings(vocabulary_size, mean_resizing=False)  # The adapter fills the new rows.
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*missing adapter keys")
            try:
                return PeftModel.from_pretrained(model, self.repo.source, **self.repo.options)
            except (UserWarning, RuntimeError) as error:
                raise ValueError(
                    f"the adapter {self.repo} does not fit its base model {self.base} ({str(error)[:300]}); "
                    f"name the model that it was trained on in its {ADAPTER_CONFIG}"
                ) from error
