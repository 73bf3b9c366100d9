"""The number type that the commands pick on a CPU."""

from types import SimpleNamespace

import psutil
import pytest
import torch

from divedoc.tools.jobs.checkpoints import Checkpoint

GEMMA_2B = {"hidden_size": 2048, "intermediate_size": 16384, "num_hidden_layers": 18, "vocab_size": 257216}


@pytest.mark.parametrize(
    ("is_full_size", "features", "gigabytes", "expected"),
    [
        (True, {"avx512_bf16": True}, 64, torch.bfloat16),
        (True, {"avx512_f": True, "avx512_bf16": False}, 64, torch.float32),
        (True, None, 64, torch.float32),
        (True, {"avx2": True}, 12, torch.bfloat16),
        (False, {"avx512_bf16": True}, 64, torch.float32),
    ],
)
def test_bfloat16_is_for_full_size_models_where_it_is_native(
    toy, is_full_size, features, gigabytes, expected, monkeypatch
):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=gigabytes * 10**9))
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features, raising=False)
    if features is None:  # as in older torch
        monkeypatch.delattr(torch.cpu, "get_capabilities")
    checkpoint = Checkpoint(str(toy))
    if is_full_size:
        checkpoint.config["text_config"] |= GEMMA_2B
    assert checkpoint.placement("cpu") == (torch.device("cpu"), expected)
    assert checkpoint.load("cpu").dtype == expected
    assert checkpoint.placement("cpu", "float16")[1] == torch.float16
