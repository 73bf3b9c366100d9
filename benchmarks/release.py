"""The memory that a release with sharded weights takes to build, verify and push. The Hub is the tests' stand-in."""

import runpy
import threading
from pathlib import Path

import torch

from divedoc import DIVEdocProcessor, StubForConditionalGeneration

from .harness import Bench, table
from .processes import run

LOOPBACK_HUB = Path(__file__).parents[1] / "tests/loopback_hub.py"
HIDDEN_SIZE = 1728  # With Gemma's vocabulary, the stub then has 2 GB of weights.
COMMAND = """
import re, time
from divedoc.tools.cli import main
start = time.perf_counter()
try:
    main({arguments!r})
except SystemExit as end:
    assert not end.code, end.code
print(time.perf_counter() - start, int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024)
"""


def release(bench: Bench) -> str:
    """Each command's peak is that of its own process. The one in which `verify` runs the processor reads no weights."""
    tuned, out = bench.release.with_name("tuned"), bench.release.with_name("tuned-release")
    _save_model(DIVEdocProcessor.from_pretrained(bench.release), tuned)
    stand_in = runpy.run_path(str(LOOPBACK_HUB))
    with stand_in["Hub"]() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {"HF_ENDPOINT": hub.url, "HF_TOKEN": stand_in["TOKEN"], "HF_HUB_DISABLE_XET": "1"}
        environment |= {"HF_HOME": str(bench.release.with_name("hf")), "HF_HUB_OFFLINE": "0"}

        def measure(*arguments: object) -> tuple[float, float]:
            output = run(COMMAND.format(arguments=list(map(str, arguments))), **environment)[1]
            seconds, peak = output.splitlines()[-1].split()
            return float(seconds), int(peak) / 1e6

        def commands(name: str, *option: str) -> list[tuple[float, float]]:
            return [
                measure("build", out / name, "--from", tuned, *option),
                measure("verify", out / name),
                measure("push", f"bench/{name}", "--version", "1.0.0", "--from", tuned, *option),
            ]

        alone, whole = commands("processor"), commands("model", "--with-model")
        hub.shutdown()
    shards = [path.stat().st_size / 1e9 for path in tuned.glob("*.safetensors")]
    rows = [
        [name, seconds, peak, peak - alone_peak, "500"]
        for name, (_, alone_peak), (seconds, peak) in zip(("build", "verify", "push"), alone, whole, strict=True)
    ]
    title = f"With {sum(shards):.2f} GB of weights in {len(shards)} shards"
    return table([title, "Seconds", "Peak, MB", "Over the processor alone, MB", "Target"], rows)


def _save_model(processor: DIVEdocProcessor, folder: Path) -> None:
    with torch.device("meta"):
        model = StubForConditionalGeneration.from_processor(processor, hidden_size=HIDDEN_SIZE)
    model.to_empty(device="cpu").tie_weights()
    for tensor in model.state_dict().values():
        tensor.fill_(1)
    model.save_pretrained(folder, max_shard_size="100MB")
    processor.save_pretrained(folder)
