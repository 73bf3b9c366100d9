"""PDF pages that helper processes render, and all that may befall those processes."""

import io
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from helpers import draw_page, pixels, run_python, write_pdf

from divedoc.pages.pdf import render_pool
from divedoc.pages.pdf.pdfium import PdfHandle, library
from divedoc.sources.source_file import File

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="helpers need Linux")

CANVAS = 200, 200


def pdf_of(*sizes):
    buffer, (first, *rest) = io.BytesIO(), (draw_page(seed, size) for seed, size in enumerate(sizes))
    first.save(buffer, "PDF", save_all=True, append_images=rest)
    return buffer.getvalue()


def handle(content):
    return PdfHandle(File(content), None)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def pool(monkeypatch):
    pool = render_pool.Helpers()
    monkeypatch.setattr(render_pool, "_helpers", lambda _process: pool)
    monkeypatch.setattr(render_pool, "active_threads", lambda: 2)
    yield pool
    pool.idle.clear()


@pytest.fixture
def process(pool):
    """That of the pool's one helper, which is ready."""
    assert pool.render(handle(write_pdf()), 0, CANVAS) is None
    until(pool.idle[0].is_ready)
    return pool.idle[0].process


@contextmanager
def pdfium_busy():
    taken, done = threading.Event(), threading.Event()

    def hold():
        with library()[1]:
            taken.set()
            done.wait(20)

    thread = threading.Thread(target=hold)
    thread.start()
    taken.wait()
    yield
    assert thread.is_alive(), "the page waited for this process's PDFium"
    done.set()
    thread.join()


def test_a_helper_gives_the_same_pixels_for_pages_of_any_size_and_document(process):
    scans, text = handle(pdf_of((90, 120), (90, 500), (120, 90))), handle(write_pdf())
    for pdf, number in (scans, 0), (scans, 1), (text, 0), (scans, 2), (scans, 1):
        expected = render_pool.render_page(pdf, number, CANVAS)
        with pdfium_busy():
            assert np.array_equal(render_pool.render_page(pdf, number, CANVAS), expected)


def test_pixels_that_are_held_are_not_drawn_over(pool, process):
    pdf = handle(pdf_of((90, 120), (120, 90)))
    with pdfium_busy():
        held = render_pool.render_page(pdf, 0, CANVAS)[5:]
    assert pool.render(pdf, 1, CANVAS) is None and not pool.idle
    assert np.array_equal(held, render_pool.render_page(pdf, 0, CANVAS)[5:])
    del held
    assert pool.render(pdf, 1, CANVAS) is not None


def test_a_call_gives_the_same_on_one_thread_and_on_several(p, process, monkeypatch):
    content = pdf_of(*[(90 + n, 120) for n in range(20)])
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    expected = pixels(p, content, size=600, dtype="uint8")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert np.array_equal(pixels(p, content, size=600, dtype="uint8"), expected)


def test_a_faulty_page_is_left_to_the_caller(pool, process):
    assert pool.render(handle(pdf_of((2, 900))), 0, CANVAS) is None
    assert pool.idle[0].process is process and pool.render(handle(write_pdf()), 0, CANVAS) is not None


def test_a_helper_that_has_ended_is_replaced(pool, process):
    process.send_signal(signal.SIGKILL)
    pdf = handle(write_pdf())
    assert pool.render(pdf, 0, CANVAS) is None
    until(lambda: pool.render(pdf, 0, CANVAS) is not None)


def test_an_interrupted_helper_is_stopped_so_that_its_reply_reaches_no_other_page(pool, process):
    def interrupt():
        raise KeyboardInterrupt

    pool.idle[0].connection.recv = interrupt
    with pytest.raises(KeyboardInterrupt):
        pool.render(handle(write_pdf()), 0, CANVAS)
    assert not pool.idle and process.poll() is not None


@pytest.mark.parametrize(("name", "value"), [("START", "raise SystemExit"), ("identity", lambda: "another")])
def test_helpers_that_cannot_be_used_are_not_started_again(pool, monkeypatch, name, value):
    monkeypatch.setattr(render_pool, name, value)
    until(lambda: pool.render(handle(write_pdf()), 0, CANVAS) is not None or not pool.can_start)
    assert pool.render(handle(write_pdf()), 0, CANVAS) is None and not pool.idle and not pool.can_start


def test_none_is_started_for_one_thread_or_from_another_program(pool, monkeypatch):
    monkeypatch.setattr(render_pool, "active_threads", lambda: 1)
    assert pool.render(handle(write_pdf()), 0, CANVAS) is None and not pool.idle
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    assert not render_pool.Helpers().can_start


def test_an_idle_helper_ends(pool, monkeypatch):
    brief = "module = importlib.import_module(module); module.IDLE_SECONDS = 0; module"
    monkeypatch.setattr(render_pool, "START", render_pool.START.replace("importlib.import_module(module)", brief))
    pool.render(handle(write_pdf()), 0, CANVAS)
    assert pool.idle[0].process.wait(60) == 0


def test_remote_code_has_helpers_which_outlive_a_fork_but_not_the_program(toy, tmp_path):
    (tmp_path / "pages.pdf").write_bytes(pdf_of(*[(90, 120)] * 12))
    code = """
        import os, sys, time, torch, transformers
        sys.modules["numba"] = None  # whose compiling is beside the point
        torch.set_num_threads(2)
        processor = transformers.AutoProcessor.from_pretrained(sys.argv[1], trust_remote_code=True)
        call = lambda: processor("pages.pdf", "Who?", size=600, dtype="uint8", return_tensors="np").pixel_values
        expected = call()
        module = sys.modules[type(processor).__module__.replace("processing_divedoc", "pages_pdf_render_pool_divedoc")]
        idle = module._helpers(os.getpid()).idle
        while not (idle and idle[0]._pdf):
            assert (call() == expected).all()
        if not (child := os.fork()):
            sys.exit(not (call() == expected).all())
        assert os.waitpid(child, 0)[1] == 0 and idle[0].process.poll() is None
        maps = open(f"/proc/{idle[0].process.pid}/maps").read()
        print(idle[0].process.pid, "numpy" in maps or "libtorch" in maps)
    """
    pid, is_heavy = run_python(code, toy, cwd=tmp_path, HF_MODULES_CACHE=tmp_path / "modules").stdout.split()
    assert is_heavy == "False"
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)
