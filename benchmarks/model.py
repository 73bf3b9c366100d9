"""The FRD model at full size, with random weights: saved, then loaded as `ask` loads it and asked one question."""

from typing import Any

from .harness import Bench, table
from .processes import run

STEP = """
import re, time, torch, divedoc
from divedoc.model.configuration_dive import DIVEdocConfig
Model, folder = divedoc.DIVEdocForConditionalGeneration, {folder!r}
processor = divedoc.DIVEdocProcessor.from_pretrained({release!r})
def step(work):
    open("/proc/self/clear_refs", "w").write("5")  # resets the peak
    start, result = time.perf_counter(), work()
    print(time.perf_counter() - start, int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024)
    return result
"""
SAVE = """
encoder = dict(image_size=[2048, 2048], embed_dim=128, depths=[2, 2, 14, 2], num_heads=[4, 8, 16, 32], window_size=10)
text = dict(vocab_size=257216, hidden_size=2048, intermediate_size=16384, num_hidden_layers=18, num_attention_heads=8,
            num_key_value_heads=1, head_dim=256)
config = DIVEdocConfig(dict(encoder_config=encoder), text, processor.image_token_id)
torch.set_default_dtype(torch.bfloat16)
with torch.device("meta"):
    model = Model(config)
model.to_empty(device="cpu").tie_weights()
for tensor in model.state_dict().values():
    tensor.uniform_(-0.02, 0.02) if tensor.is_floating_point() else tensor.zero_()
step(lambda: model.save_pretrained(folder))
processor.save_pretrained(folder)
"""
ASK = """
from divedoc.tools.jobs.checkpoints import Checkpoint
checkpoint = Checkpoint(folder)
def load():
    model = checkpoint.load("cpu", {dtype!r})
    [weight.detach().max() for weight in model.parameters()]  # Mapped weights count only once they are read.
    return model
model = step(load)
step(lambda: processor.answer(model, {page!r}, "What is the total?", max_new_tokens=8))
print(model.dtype)
"""


def model(bench: Bench) -> str:
    def row(work: str, line: str) -> list[Any]:
        seconds, peak = map(float, line.split())
        return [work, seconds, peak / 1e9]

    folder = bench.release.with_name("frd")
    start = STEP.format(folder=str(folder), release=str(bench.release))
    rows = [row("Save, in bfloat16", run(start + SAVE)[1])]
    for dtype in None, "float32":
        loading, answering, used = run(start + ASK.format(page=str(bench.files[0]), dtype=dtype))[1].splitlines()
        name = used.removeprefix("torch.") + ("" if dtype else " (the default here)")
        rows += [row(f"Load, in {name}", loading), row(f"Answer, in {name}", answering)]
    size = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    return (
        f"{table(['Work', 'Seconds', 'Peak of the process, GB'], rows)}\n\n"
        f"The weights take {size / 1e9:.2f} GB on disk. The default answers {rows[4][1] / rows[2][1]:.1f} times "
        "as fast as float32 (target: 2x, on a CPU with bfloat16 instructions)."
    )
