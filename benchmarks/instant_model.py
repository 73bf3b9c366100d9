"""A model that takes no time, for measuring what is done around it."""

from types import SimpleNamespace
from typing import Any

import torch

from divedoc import StubForConditionalGeneration


class InstantModel(StubForConditionalGeneration):
    """It does no work, so all the time that is measured is ours. Its logits have the vocabulary's size."""

    def get_image_features(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return torch.zeros(len(pixel_values), 1, 1)

    def generate(self, *arguments: Any, **options: Any) -> Any:
        input_ids, max_new_tokens, streamer = options["input_ids"], options["max_new_tokens"], options.get("streamer")
        new = input_ids[:, -2:-1].expand(-1, max_new_tokens)  # the question's last token, again and again
        if streamer:
            for ids in (input_ids, *new.T):
                streamer.put(ids)
        logits = torch.zeros(len(input_ids), self.config.text_config.vocab_size)
        return SimpleNamespace(sequences=torch.cat([input_ids, new], 1), logits=[logits] * max_new_tokens)
