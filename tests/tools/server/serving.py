"""What the server's tests share. Importing it skips them where the `serve` extra is absent."""

import sys
import threading
import time
from contextlib import closing, contextmanager

import pytest
import torch
from helpers import ROOT, draw_page, lively_stub, noise, saved
from PIL import Image

from divedoc.tools.cli.serve_command import EXTRA_MODULES

for module in EXTRA_MODULES:
    pytest.importorskip(module)
sys.path.append(str(ROOT))

from benchmarks import loopback as http  # noqa: E402
from divedoc.tools.server.app import create_app  # noqa: E402
from divedoc.tools.server.settings import ServerSettings  # noqa: E402

NEW_TOKENS = 6
PAGES = [draw_page(9 * seed) for seed in range(4)]
PNG = saved(PAGES[0], "PNG")
TIFF = saved(PAGES[0], "TIFF", save_all=True, append_images=PAGES[1:])
PDF = saved(PAGES[0], "PDF", save_all=True, append_images=PAGES[1:])
LONG_PNG = saved(Image.fromarray(noise(64, 330)), "PNG")  # The tiny canvas takes it in seven parts.
CUT_PNG = PNG[: len(PNG) // 2]  # Its header is whole, so the fault shows only when the page is decoded.


def served(processor, model, **settings):
    return http.serving(
        create_app(processor, model, ServerSettings(**{"max_new_tokens": NEW_TOKENS} | settings), "toy")
    )


def error_of(received, status):
    assert received.status == status, received.body
    assert received.headers["Content-Type"] == "application/json"
    error = received.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


def saying(processor, text):
    """A model that gives this answer, and then EOS, whatever it is asked."""
    model, spoken = lively_stub(processor), []
    ids = [*processor.tokenizer(text, add_special_tokens=False).input_ids, processor.tokenizer.eos_token_id]

    def force(layer, inputs, logits):
        spoken.append(ids[len(spoken)])
        return torch.zeros_like(logits).index_fill(-1, torch.tensor(spoken[-1:]), 10)

    def generate(generate=model.generate, **options):
        spoken.clear()
        return generate(**options)

    model.get_output_embeddings().register_forward_hook(force)
    model.generate = generate
    return model


class Brake:
    """Holds a model after its first decoder layer, from the given step on, until it is released."""

    def __init__(self, model, step=0):
        self.is_holding, self.is_released, self.steps, self.finished_steps = threading.Event(), threading.Event(), 0, 0
        self.first_held = step
        layers = next(module for name, module in model.named_modules() if name.endswith("language_model.model.layers"))
        layers[0].register_forward_hook(self._hold)
        layers[-1].register_forward_hook(self._count)

    def _hold(self, *_):
        self.steps += 1
        if self.steps > self.first_held:
            self.is_holding.set()
            assert self.is_released.wait(60)

    def _count(self, *_):
        self.finished_steps += 1

    def wait(self):
        assert self.is_holding.wait(60)

    def release(self):
        self.is_released.set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()


@contextmanager
def sent(port, request):
    """A connection whose reply has not been read yet."""
    with closing(http.connect(port)) as connection:
        connection.request(*request)
        yield connection


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("the server never reached the expected state")
