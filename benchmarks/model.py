"""The FRD model at full size, with random bfloat16 weights: saved, loaded and asked one question."""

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
"""
ASK = """
def load():
    model = Model.from_pretrained(folder, dtype=torch.bfloat16)
    [weight.detach().max() for weight in model.parameters()]  # Mapped weights count only once they are read.
    return model
model = step(load)
step(lambda: processor.answer(model, {page!r}, "What is the total?", max_new_tokens=8))
"""


def model(bench: Bench) -> str:
    folder = bench.release.with_name("frd")
    start = STEP.format(folder=str(folder), release=str(bench.release))
    lines = (run(start + SAVE)[1] + run(start + ASK.format(page=str(bench.files[0])))[1]).splitlines()
    size = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    rows = [
        [name, float(seconds), int(peak) / 1e9, f"{int(peak) / size:.2f}x"]
        for name, (seconds, peak) in zip(("Save", "Load", "Answer, 8 tokens"), map(str.split, lines), strict=True)
    ]
    return table(["Work", "Seconds", "Peak of the process, GB", f"Over the {size / 1e9:.2f} GB of weights"], rows)
