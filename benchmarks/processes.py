"""What needs a process of its own: start-up time and peak memory. Memory is read from Linux's /proc."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .harness import Bench, table

START = """
from PIL import Image
import transformers
{load}
processor(images=Image.new("RGB", (1700, 2200)), text="<image>Who?", return_tensors="pt")
"""
OURS = "processor = transformers.AutoProcessor.from_pretrained({release!r}, trust_remote_code=True)"
PEER = """
donut = transformers.DonutImageProcessor(size=dict(height=2048, width=2048))
donut.image_seq_length = 4096
processor = transformers.PaliGemmaProcessor(donut, transformers.AutoTokenizer.from_pretrained({release!r}))
"""
MEMORY = """
import ctypes, io, re, sys, numpy, torch, transformers
from PIL import Image
{before}
def status(name):
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed memory unseen
    return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()
{load}
processor(Image.new("RGB", (9, 9)), size=8)
{setup}
before = status("VmRSS")
open("/proc/self/clear_refs", "w").write("5")  # resets the peak
{work}
print(({figure}) / 1e6)
"""
CALL = "inputs = processor(page, 'Who?', return_tensors='pt')"
PEAK = "status('VmHWM') - before - inputs.pixel_values.nbytes"
LOOP = "for n in range({}): processor(pages[n % len(pages)], f'Question {{n}}', return_tensors='pt')"
TRAIN = """
model = divedoc.StubForConditionalGeneration.from_processor(processor)
optimiser = torch.optim.AdamW(model.parameters())
for _ in range(2):
    inputs = processor(Image.new("RGB", (1700, 2200), "white"), "Who?", suffix="Me", return_tensors="pt")
    model(**inputs).loss.backward()
    optimiser.step()
    optimiser.zero_grad()
"""


def run(code: str, **environment: str) -> tuple[float, str]:
    start = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, check=True, capture_output=True, text=True
    )
    return time.perf_counter() - start, result.stdout


def start_up(bench: Bench) -> str:
    programs = [START.format(load=load.format(release=str(bench.release))) for load in (OURS, PEER)]
    rounds = [[run(program)[0] for program in programs] for _ in range(5)]
    ours, peer = map(statistics.median, zip(*rounds, strict=True))
    with tempfile.TemporaryDirectory() as empty:
        cold, _ = run(programs[0], NUMBA_CACHE_DIR=empty)
    return (
        f"Import, load and first call in a new process take {ours:.2f} s, and {peer:.2f} s for the peer "
        f"(target: within 0.5 s). Compiling the kernels adds {cold - ours:.1f} s, once (target: 5 s)."
    )


def memory(bench: Bench) -> str:
    def measure(setup: str, work: str = CALL, figure: str = PEAK, *, numba: bool = True) -> float:
        before = "" if numba else "sys.modules['numba'] = None"
        load = OURS.format(release=str(bench.release))
        return float(run(MEMORY.format(before=before, load=load, setup=setup, work=work, figure=figure))[1])

    largest = {
        "210 megapixels, a turned RGBA PNG": "exif = Image.Exif(); exif[274] = 6\n"
        "page = saved(Image.new('RGBA', (14491, 14491), 'red'), 'PNG', exif=exif, compress_level=1)",
        "210 megapixels at 100:1, tall, a PNG": "page = saved(Image.new('RGB', (1449, 144900), 'red'), 'PNG')",
        "210 megapixels at 100:1, wide, an RGBA array": "page = numpy.full((1449, 144900, 4), (9, 9, 0, 9), 'uint8')",
    }
    loop = f"pages = [Image.open(file).convert('RGB') for file in {list(map(str, bench.files))!r}]\n"
    rows = [
        [
            "A4 at 300 dpi, colour: peak above input and output",
            measure("page = Image.new('RGB', (2480, 3508), 'red')"),
            "40",
        ],
        *(
            [f"{name}{'' if numba else ', without Numba'}", measure(setup, numba=numba), "2,000"]
            for name, setup in largest.items()
            for numba in (True, False)
        ),
        [
            "Growth over 5,000 pages, after the first 200",
            measure(loop + LOOP.format(200), LOOP.format(5000), "status('VmRSS') - before"),
            "flat",
        ],
        [
            "The whole process, training the stub at full size",
            measure("import divedoc", TRAIN, "status('VmHWM')"),
            "4,000",
        ],
    ]
    return table(["Work", "MB", "Target"], rows)


def has_proc() -> bool:
    return Path("/proc/self/clear_refs").exists()
