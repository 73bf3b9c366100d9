"""Stock PaliGemma folders, and transformers' own model class."""

import base64
import json
import os
import socket
import subprocess
import sys
import time
from urllib.request import Request, urlopen

import numpy as np
import pytest
import torch
import transformers
from helpers import assert_same, command, draw_page, pixels, saved, tiny, tiny_paligemma

from divedoc import DIVEdocProcessor

PAGES = [draw_page(0), draw_page(40).rotate(180)]
SIGLIP = {"image_processor_type": "SiglipImageProcessor", "image_seq_length": 4, "size": {"height": 28, "width": 28}}


@pytest.fixture(scope="module")
def stretching():
    return tiny(size=28, layout="stretch")


@pytest.fixture
def stock(p):
    siglip = transformers.SiglipImageProcessor(size=SIGLIP["size"])
    siglip.image_seq_length = 4
    tokenizer = tiny().tokenizer
    if transformers.__version__.startswith("4."):  # which insists on this class
        tokenizer = transformers.GemmaTokenizerFast(tokenizer_object=tokenizer.backend_tokenizer)
    return transformers.PaliGemmaProcessor(siglip, tokenizer)


@pytest.mark.parametrize("layout", ["as this version saves it", "flat", "nested", "from parts"])
def test_a_stock_folder_is_stretched(stock, stretching, layout, tmp_path):
    if layout == "flat":
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(SIGLIP | {"_valid_processor_keys": ["images"]}))
    if layout == "nested":
        fast = SIGLIP | {"image_processor_type": "SiglipImageProcessorFast", "do_convert_rgb": None, "resample": 3}
        (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": fast}))
    (stock if layout.startswith("as") else stock.tokenizer).save_pretrained(tmp_path)
    if layout == "from parts":
        loaded = DIVEdocProcessor(stock.image_processor, stock.tokenizer)
    else:
        loaded = DIVEdocProcessor.from_pretrained(tmp_path)
    assert_same(loaded(PAGES[0], "Who?"), stretching(PAGES[0], "Who?"))


def test_another_image_processor_is_refused_by_name(p, tmp_path):
    transformers.CLIPImageProcessor().save_pretrained(tmp_path)
    p.tokenizer.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="those of CLIPImageProcessor"):
        DIVEdocProcessor.from_pretrained(tmp_path)


def test_the_layout_is_a_setting_like_the_others(stretching, tmp_path):
    assigned = tiny(size=28)
    assigned.save_pretrained(tmp_path)
    assigned.image_processor.layout = "stretch"
    for processor in assigned, DIVEdocProcessor.from_pretrained(tmp_path, layout="stretch"):
        np.testing.assert_array_equal(pixels(processor, PAGES), pixels(stretching, PAGES))
    assigned.image_processor.resample = 2
    assigned.save_pretrained(tmp_path)
    loaded = DIVEdocProcessor.from_pretrained(tmp_path)
    loaded.verify()
    assert (loaded.image_processor.layout, loaded.image_processor.resample) == ("stretch", 2)


@pytest.mark.skipif(transformers.__version__ >= "5", reason="transformers 4.57 is the reference")
def test_our_batch_gives_the_stock_processor_s_logits(stock, stretching):
    model, rows = tiny_paligemma(stretching), [{"image": page, "question": "Who?", "answer": "Me"} for page in PAGES]
    theirs = model(**stock(images=PAGES, text=["<image>Who?"] * 2, suffix=["Me"] * 2, return_tensors="pt"))
    ours = model(**stretching.collator()(rows))
    assert torch.equal(ours.logits, theirs.logits) and torch.equal(ours.loss, theirs.loss)


@pytest.mark.parametrize("text_model", ["gemma", "gemma2"])
def test_answer_and_ask(stock, stretching, text_model, tmp_path, capsys):
    model = tiny_paligemma(stretching, text_model)
    with pytest.raises(ValueError, match="takes pages in the layout 'stretch', but the processor's is 'letterbox'"):
        tiny(size=28).check_model(model)
    assert model(**stretching.collator()([{"image": PAGES[0], "question": "q", "answer": "a"}])).loss.isfinite()
    answers = stretching.answer(model, PAGES, ["Who?", "And where?"], max_new_tokens=3)
    for answer, question in zip(answers, ["Who?", "And where?"], strict=True):
        inputs = stretching(PAGES[answer.page_index], question, return_tensors="pt")
        assert [answer.text] == stretching.decode_answers(model.generate(**inputs, max_new_tokens=3), inputs)
    model.save_pretrained(tmp_path)
    stock.save_pretrained(tmp_path)
    PAGES[answers[0].page_index].save(tmp_path / "a.png")
    assert command("ask", tmp_path / "a.png", "-q", "Who?", "--model", tmp_path, "--max-new-tokens", 3, "--json") == 0
    assert json.loads(capsys.readouterr().out)[0]["answer"] == answers[0].text


def test_one_request_through_transformers_serve(stretching, tmp_path):
    pytest.importorskip("fastapi")
    pytest.importorskip("transformers.cli.serving")
    model = tiny_paligemma(stretching)
    model.save_pretrained(tmp_path)
    stretching.save_pretrained(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = "data:image/png;base64," + base64.b64encode(saved(PAGES[0], "PNG")).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Who?"}]
    body = {
        "model": str(tmp_path),
        "messages": [{"role": "user", "content": content}],
        "max_tokens": 3,
        "temperature": 0,
    }
    request = Request(
        f"http://127.0.0.1:{port}/v1/chat/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    program = [sys.executable, "-m", "transformers.cli.transformers", "serve", str(tmp_path), "--trust-remote-code"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    with subprocess.Popen(
        [*program, "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"], env=offline
    ) as server:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if server.poll() is not None or not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.2)
            reply = json.load(urlopen(request, timeout=120))
        finally:
            server.kill()
    assert (
        reply["choices"][0]["message"]["content"]
        == stretching.answer(model, PAGES[0], "Who?", max_new_tokens=3)[0].text
    )
