"""The processes in which PDFium runs, and all that may befall them."""

import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pypdfium2
import pytest
import torch
from helpers import draw_page, pdf_stream, pixels, run_python, tiny, write_pdf
from torch.utils.data import DataLoader

from divedoc.pages.pdf import helpers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses signals and forks")

TEXT = write_pdf()


def pdf_of(*sizes):
    buffer, (first, *rest) = io.BytesIO(), (draw_page(seed, size) for seed, size in enumerate(sizes))
    first.save(buffer, "PDF", save_all=True, append_images=rest)
    return buffer.getvalue()


def nested_forms(depth, drawing):
    """A small file that draws something 10 ** depth times."""
    keys = b"/Subtype/Form/BBox[0 0 300 200]/Resources<</XObject<</X %d 0 R>>>>"
    forms = [pdf_stream(b"/X Do " * 10, keys % (7 + level)) for level in range(depth)]
    page = b"/Contents 5 0 R/Resources<</XObject<</X 6 0 R>>>>"
    return write_pdf(page=page, more=[pdf_stream(b"/X Do"), *forms, pdf_stream(drawing, keys % 1)])


GREEDY = nested_forms(7, b"9 9 m 99 99 l S")
SLOW = nested_forms(4, b"0 0 m 300 0 l 150 200 l f " * 10)  # minutes on the default canvas, in little memory


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def idle(monkeypatch, request):
    """The test's own idle helpers, of which there are none at first."""
    idle = deque()
    monkeypatch.setattr(helpers, "THREAD_NAME", f"helper of {request.node.name}")
    monkeypatch.setattr(helpers, "_idle_helpers", lambda _process: idle)
    yield idle
    for helper in list(idle):
        helper.stop()


@pytest.fixture
def process(p, idle):
    """That of the one idle helper."""
    p(TEXT)
    return idle[0].process


@pytest.fixture
def never_here(monkeypatch):
    monkeypatch.setattr(helpers, "answer_here", lambda _: pytest.fail("PDFium ran in the main process"))


def test_one_helper_renders_pages_of_any_size_and_file(p, idle, process):
    scans = pdf_of((90, 120), (90, 200), (120, 90))
    opened = {content: p.load_pages(content) for content in (scans, TEXT)}
    for content, number in (scans, 0), (scans, 1), (TEXT, 0), (scans, 2), (scans, 1):
        page = pypdfium2.PdfDocument(content)[number]
        expected = page.render(64 / min(page.get_size()) * (1 - 1e-9), prefer_bgrx=True).to_pil().convert("RGB")
        assert opened[content][number].tobytes() == expected.tobytes()
        with pytest.raises(ValueError, match="damaged PDF"):
            p(b"%PDF-1.4 %%EOF")
    assert [helper.process for helper in idle] == [process]


def test_a_file_is_sent_once_for_many_pages(p, process, monkeypatch):
    sent, dumps = [], pickle.dumps
    pages = pickle.loads(dumps(p.load_pages(pdf_of(*[(90, 120)] * 5))))
    monkeypatch.setattr(pickle, "dumps", lambda request: sent.append(request[1]) or dumps(request))
    assert len(list(pages)) == 5 and sent == [None] * 5


def test_pixels_that_are_held_are_not_drawn_over(p, idle):
    pdf = p.load_pages(pdf_of((90, 120), (120, 90))).decoder
    held = pdf.read(0).pixels[5:]
    expected = held.copy()
    pdf.read(1)
    assert np.array_equal(held, expected) and len(idle) == 1
    del held
    assert len(idle) == 2
    many = [pdf.read(n % 2) for n in range(12)]
    assert all(np.array_equal(bitmap.pixels[5:], expected) for bitmap in many[::2])
    del many
    assert len(idle) == helpers.MOST_LENDERS + 1


def test_a_call_gives_the_same_on_one_thread_and_on_several(p, monkeypatch):
    content = pdf_of(*[(90 + n, 120) for n in range(20)])
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    expected = pixels(p, content, size=600, dtype="uint8")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert np.array_equal(pixels(p, content, size=600, dtype="uint8"), expected)


def test_a_page_that_needs_too_much_memory(p, idle, never_here, monkeypatch):
    monkeypatch.setattr(helpers, "MAX_MEMORY", 2**28)
    monkeypatch.setattr(helpers, "MAX_SECONDS", 20)
    with pytest.raises(ValueError, match=r"^row 0: the file needs more than the limit of 0\.25 GiB of memory"):
        p(GREEDY)
    assert p(TEXT)


def test_a_page_that_takes_too_long(p, process, never_here, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ValueError, match=r"longer than the limit of 0\.5 seconds"):
        pages = tiny(size=2048).load_pages(SLOW)
        patch.setattr(helpers, "MAX_SECONDS", 0.5)
        pixels(p, pages)
    assert process.returncode and p(TEXT)


def test_a_slow_page_holds_up_no_other_and_its_crash_is_its_own(p, process, never_here):
    pages, spent = tiny(size=2048).load_pages(SLOW), psutil.Process(process.pid).cpu_times
    with ThreadPoolExecutor() as pool:
        before, slow = spent().user, pool.submit(pixels, p, pages)
        until(lambda: spent().user > before + 0.05)
        assert p(TEXT) and not slow.done()
        process.send_signal(signal.SIGTERM)
        with pytest.raises(ValueError, match=r"^row 0: the file crashed PDFium, .*status -15"):
            slow.result()
    assert p(TEXT)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSTOP"])
def test_an_idle_helper_that_is_killed_or_stopped_is_replaced(p, process, never_here, name, monkeypatch):
    monkeypatch.setattr(helpers, "IDLE_SECONDS", 0.3)
    process.send_signal(getattr(signal, name))
    assert p(TEXT) and process.returncode == -signal.SIGKILL


def test_an_idle_helper_ends_and_leaves_nothing_behind(p, idle, monkeypatch):
    monkeypatch.setattr(helpers, "IDLE_SECONDS", 0.2)
    pages = p.load_pages(TEXT)
    held = pages.decoder.read(0)
    until(lambda: not any(thread.name == helpers.THREAD_NAME for thread in threading.enumerate()))
    assert held.to_image() == pages[0]
    pid, memory = idle[0].process.pid, f"/proc/self/fd/{idle[0].memory.descriptor}"
    until(lambda: not idle and not psutil.pid_exists(pid) and not Path(memory).exists())


def test_a_helper_that_has_grown_makes_way(p, process):
    pdf = tiny(size=7000).load_pages(TEXT).decoder
    assert pdf.read(0).size == (10500, 7000)
    assert process.wait(60) == 0 and pdf.points(0) == (300, 200)


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError, RuntimeError])
def test_an_interrupted_helper_is_stopped_so_that_its_reply_reaches_no_other_page(p, idle, process, never_here, error):
    def interrupt(*_):
        raise error

    pdf = tiny(size=2048).load_pages(SLOW).decoder
    timer = threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    previous = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(error):
            timer.start()
            pdf.read(0)
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, previous)
    assert not idle and process.returncode and p(TEXT)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [(sys, "executable", "/nowhere/uwsgi"), (sys, "executable", "/nowhere/python"), (helpers, "START", "1 / 0")],
)
def test_where_no_helper_starts_the_same_code_runs_here(p, idle, monkeypatch, owner, name, value):
    expected = pixels(p, TEXT)
    idle.pop().stop()
    monkeypatch.setattr(owner, name, value)
    with pytest.warns(RuntimeWarning, match="PDFs are read without limits"):
        np.testing.assert_array_equal(pixels(p, TEXT), expected)
        with pytest.raises(ValueError, match=r"^row 0: the file is a truncated or damaged PDF"):
            p(b"%PDF-1.4 %%EOF")


def test_a_helper_that_is_killed_as_it_starts_is_no_reason_to_run_here(p, idle, never_here, monkeypatch):
    monkeypatch.setattr(helpers, "START", "import os; os.kill(os.getpid(), 9)")
    with pytest.raises(ValueError, match="its process was killed"):
        p(TEXT)


def test_the_ways_of_macos_and_windows(p, idle, monkeypatch):
    """They share a temporary file, and measure memory through psutil."""
    expected = pixels(p, TEXT)
    idle.pop().stop()
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr(
        helpers, "START", "import pathlib; pathlib.Path.read_bytes = lambda _: open('')" + helpers.START
    )
    monkeypatch.setattr(helpers, "MAX_MEMORY", 2**27)
    monkeypatch.setattr(helpers, "MAX_SECONDS", 10)
    np.testing.assert_array_equal(pixels(p, TEXT), expected)
    with pytest.raises(ValueError, match="GiB of memory"):
        p(GREEDY)


def test_a_data_loader_s_worker_has_its_own_helper(p, never_here):
    expected = pixels(p, TEXT).tobytes()

    def collate(_rows):
        return pixels(p, TEXT).tobytes(), [child.pid for child in psutil.Process().children()]

    ((content, (pid,)),) = DataLoader([0], num_workers=1, collate_fn=collate, multiprocessing_context="fork")
    assert content == expected and not psutil.pid_exists(pid)


def test_a_helper_ends_with_a_program_that_is_killed(tmp_path):
    (tmp_path / "slow.pdf").write_bytes(SLOW)
    code = """if True:
        import os, pathlib, threading
        from divedoc.pages.pdf.helpers import Request, _idle_helpers, run
        run(Request(1, pathlib.Path("slow.pdf"), None, "count_pages", ()))
        print(_idle_helpers(os.getpid())[0].process.pid, flush=True)
        threading.Timer(0.3, os.kill, [os.getpid(), 9]).start()
        run(Request(1, None, None, "render", (0, 2048, 10**8)))
    """
    pid = int(subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, timeout=60).stdout)
    until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)


def test_remote_code_has_helpers_which_outlive_a_fork_and_ctrl_c_but_not_the_program(toy, tmp_path):
    (tmp_path / "pages.pdf").write_bytes(pdf_of((90, 120)))
    code = """
        import os, psutil, signal, sys, transformers, warnings
        sys.modules["numba"] = None  # whose compiling is beside the point
        processor = transformers.AutoProcessor.from_pretrained(sys.argv[1], trust_remote_code=True)
        sys.path.remove(os.environ["HF_MODULES_CACHE"])  # Unpickled remote code cannot be imported by name either.
        warnings.filterwarnings("error", "no helper")
        call = lambda: processor("pages.pdf", "Who?", dtype="uint8", return_tensors="np").pixel_values
        os.setpgrp()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGINT, lambda *_: None)
        expected, (first,) = call(), psutil.Process().children()
        first.kill()
        assert (call() == expected).all()
        (helper,) = psutil.Process().children()
        os.killpg(0, signal.SIGINT)
        if not (child := os.fork()):
            sys.exit(not (call() == expected).all())
        assert os.waitpid(child, 0)[1] == 0 and (call() == expected).all() and psutil.Process().children() == [helper]
        maps = open(f"/proc/{helper.pid}/maps").read()
        print(helper.pid, any(name in maps for name in ("numpy", "libtorch", "_imaging")))
    """
    result = run_python(code, toy, cwd=tmp_path, HF_MODULES_CACHE=tmp_path / "modules")
    pid, is_heavy = result.stdout.split()
    assert is_heavy == "False" and not psutil.pid_exists(int(pid)) and "pdfium" not in result.stderr.lower()
