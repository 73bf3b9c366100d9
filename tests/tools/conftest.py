import pytest
from helpers import saved
from scripted import PAGES, scripted_generate

from divedoc import DIVEdocForConditionalGeneration
from divedoc.model.modeling_dive_vision import VisionTower


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with three pages, a TIFF of all three, and a file that is cut short."""
    monkeypatch.chdir(tmp_path)
    for index, page in enumerate(PAGES):
        page.save(f"{index}.png")
    PAGES[0].save("all.tif", save_all=True, append_images=[page.copy() for page in PAGES[1:]])
    (tmp_path / "cut.png").write_bytes(saved(PAGES[0], "PNG")[:200])
    return tmp_path


@pytest.fixture
def script(p, monkeypatch):
    """Call it with what the toy is to reply."""
    return lambda replies: monkeypatch.setattr(
        DIVEdocForConditionalGeneration, "generate", scripted_generate(p, replies)
    )


@pytest.fixture
def encoded(monkeypatch):
    """A list that grows by one for each page that the model encodes."""
    calls, encode = [], VisionTower.forward
    monkeypatch.setattr(VisionTower, "forward", lambda *given: calls.append(1) or encode(*given))
    return calls
