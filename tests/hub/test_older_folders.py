"""What releases 1.0.0 and 2.0.0 stored. Never make the fixture again.

It holds a pushed release and a saved image processor of each, with every module cut down to its relative imports.
"""

import shutil

import numpy as np
import pytest
from helpers import ROOT, pixels

from divedoc import DIVEdocImageProcessor, DIVEdocProcessor
from divedoc.hub.flatten import IMAGE_PROCESSOR, PROCESSOR, STUB, hub_modules
from divedoc.hub.repo import Repo
from divedoc.tools.release.diff import diff_releases
from divedoc.tools.release.lock import LOCK, Lock
from divedoc.tools.release.push import push_release


@pytest.fixture(params=["1.0.0", "2.0.0"])
def older(request, tmp_path):
    shutil.unpack_archive(ROOT / "tests/older-folders.zip", tmp_path)
    return tmp_path / request.param


def modules(names):
    return {name for name in names if name.endswith("_divedoc.py")}


def test_they_load_and_verify(older, p, page):
    DIVEdocProcessor.from_pretrained(older / "release").verify()
    assert "processing_divedoc.py" in Lock.of(Repo(older / "release")).files
    assert diff_releases(str(older / "release"), str(ROOT))[-1] == "behaviour is the same"
    alone = DIVEdocImageProcessor.from_pretrained(older / "image-processor")
    np.testing.assert_array_equal(alone(page, return_tensors="np").pixel_values, pixels(p, page))


@pytest.mark.parametrize(
    ("kind", "entry"), [("release", PROCESSOR), ("image-processor", PROCESSOR), ("image-processor", IMAGE_PROCESSOR)]
)
def test_a_save_over_them_leaves_none_of_their_modules(older, kind, entry, p):
    (p if entry == PROCESSOR else p.image_processor).save_pretrained(older / kind)
    assert modules(path.name for path in (older / kind).iterdir()) == set(hub_modules(entry))


@pytest.mark.parametrize("is_locked", [True, False])
def test_a_push_over_them_leaves_none_of_their_modules(older, is_locked, hub, monkeypatch):
    monkeypatch.setattr("divedoc.tools.release.verify._run_check", lambda *_: None)
    files = {path.name: path.read_bytes() for path in (older / "release").iterdir() if is_locked or path.name != LOCK}
    repo = hub.add("org/older", files)
    repo.tags["v1.0.0"] = repo.head
    list(push_release("org/older", "1.0.1", None, "embedded", dry_run=False, public=False, replace=not is_locked))
    assert modules(repo.files) == modules(hub_modules(PROCESSOR) | hub_modules(STUB))
