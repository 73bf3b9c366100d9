"""What the commands say on stderr while a model works."""

import sys

import torch
from tqdm import tqdm


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def show_placement(device: torch.device, dtype: torch.dtype) -> None:
    print(f"using the device {device} and the type {dtype_name(dtype)}", file=sys.stderr)


def progress_bar(answers: int) -> tqdm:
    """It counts one question on one page as an answer. Batches come in bursts, so the time left uses the mean rate."""
    layout = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed} so far, {remaining} left]"
    return tqdm(desc="answering", total=answers, smoothing=0, miniters=1, bar_format=layout)
