import io
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image, ImageDraw

from divedoc import StubForConditionalGeneration, embedded_processor
from divedoc.tools.cli import main

ROOT = Path(__file__).parents[1]


def tiny(**settings):
    return embedded_processor(**{"size": 64, "image_seq_length": 4} | settings)


def draw_page(seed=0, size=(90, 120)):
    """A page of few colours that no turn or flip maps onto itself."""
    page = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(page)
    draw.rectangle((5, 6, 40, 20 + seed), "black")
    draw.rectangle((50, 70, 80, 100), (200, 30, 30))
    draw.line((0, 110, 60 + seed, 40), (30, 60, 220), 3)
    return page


def noise(width, height, channels=3, seed=0):
    return (
        np.random.default_rng(seed)
        .integers(0, 256, (height, width, channels), np.uint8)
        .squeeze(2 if channels == 1 else ())
    )


def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def pixels(processor, images, **options):
    return processor.image_processor(images, return_tensors="np", **options)["pixel_values"]


def assert_same(actual, expected):
    assert set(actual) == set(expected)
    for name in expected:
        np.testing.assert_array_equal(np.asarray(actual[name]), np.asarray(expected[name]), err_msg=name)


def spelled(processor, ids):
    return processor.decode([id_ for id_ in np.asarray(ids).tolist() if id_ != -100])


def user(text, *pages):
    return {
        "role": "user",
        "content": [*({"type": "image", "image": page} for page in pages), {"type": "text", "text": text}],
    }


def assistant(text):
    return {"role": "assistant", "content": text}


def run_python(code, *arguments, python=sys.executable, cwd=None, **environment):
    """Run code in a fresh, offline process, which must succeed."""
    result = subprocess.run(
        [python, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=os.environ | {"HF_HUB_OFFLINE": "1"} | {name: str(value) for name, value in environment.items()},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def write_pdf(text=b"/H 24 Tf (Invoice) Tj", *, catalogue=b"", page=b"", more=()):
    """A one-page PDF. /H is Helvetica and /C a Chinese font that is not embedded. `more` are objects 5 and up."""
    fonts = (
        b"/H<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>"
        b"/C<</Type/Font/Subtype/Type0/BaseFont/Nowhere-Light/Encoding/UniGB-UCS2-H/DescendantFonts[<</Type/Font"
        b"/Subtype/CIDFontType0/BaseFont/Nowhere-Light"
        b"/CIDSystemInfo<</Registry(Adobe)/Ordering(GB1)/Supplement 2>>>>]>>"
    )
    objects = [
        b"<</Type/Catalog/Pages 2 0 R%s>>" % catalogue,
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 200]/Contents 4 0 R/Resources<<FONTS>>%s>>" % page,
        pdf_stream(b"BT 20 160 Td %s ET" % text),
        *more,
    ]
    content, table = b"%PDF-1.7\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(content)
        content += b"%d 0 obj\n%s\nendobj\n" % (number, body.replace(b"FONTS", b"/Font<<%s>>" % fonts))
    trailer = b"trailer\n<</Size %d/Root 1 0 R>>\nstartxref\n%d\n" % (len(objects) + 1, len(content))
    return content + table + trailer + b"%%EOF\n"


def pdf_stream(content, keys=b""):
    return b"<<%s/Length %d>>\nstream\n%s\nendstream" % (keys, len(content), content)


def lively_stub(processor, seed=0):
    """A stub whose answers depend on the page and the question. With the usual small weights it repeats one token."""
    model = StubForConditionalGeneration.from_processor(processor, seed)
    for name, weight in model.named_parameters():
        weight.data *= 1 if weight.ndim != 2 or "embed_tokens" in name else 40 if "projector" in name else 8
    return model.eval()


def command(*arguments):
    """Run `divedoc` in this process. Gives 0, or the line that it failed with."""
    try:
        main(list(map(str, arguments)))
    except SystemExit as exit_:
        return exit_.code


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def tiny_paligemma(processor, text_model="gemma"):
    """transformers' own class with random weights, for a 28x28 canvas of four tokens."""
    torch.manual_seed(0)
    layers = {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    text = {"model_type": text_model, "vocab_size": len(processor.tokenizer), "num_key_value_heads": 1, "head_dim": 16}
    config = transformers.PaliGemmaConfig(
        vision_config=layers | {"image_size": 28, "patch_size": 14, "projection_dim": 32, "vision_use_head": False},
        text_config=layers | text | {"initializer_range": 0.3},
        image_token_index=processor.image_token_id,
        projection_dim=32,
        hidden_size=32,
    )
    return transformers.PaliGemmaForConditionalGeneration(config).eval()
