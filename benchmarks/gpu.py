"""`device="cuda"` beside the peer's CUDA path. Each call ends with its tensors on the GPU."""

from functools import partial
from typing import Any

import torch

from .harness import QUESTION, Bench, draw_page, race, table


def gpu(bench: Bench) -> str:
    def call(processor: Any, pages: list[Any], **options: Any) -> torch.Tensor:
        inputs = processor(images=pages, text=[QUESTION] * len(pages), return_tensors="pt", **options).to("cuda")
        torch.cuda.synchronize()
        return inputs["pixel_values"]

    rows = []
    for name, colour, count in (("1 grey page", False, 1), ("1 colour page", True, 1), ("8 colour pages", True, 8)):
        pages = [draw_page(1700, 2200, colour=colour) for _ in range(count)]
        runs = [
            partial(call, bench.ours, pages, device="cuda"),
            partial(call, bench.ours, pages),
            partial(call, bench.peer, pages, device="cuda"),
        ]
        rows.append([name, *race(*runs), "yes" if torch.equal(runs[0](), runs[1]()) else "NO"])
    header = ["Work", '`device="cuda"`, ms', "CPU, then `.to`, ms", "Peer on CUDA, ms", "Same bits as on the CPU"]
    return f"{torch.cuda.get_device_name()}\n\n{table(header, rows)}"
