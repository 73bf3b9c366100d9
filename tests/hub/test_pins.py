import pytest
from loopback_hub import FINE_GRAINED, TOKEN

from divedoc import get_processor
from divedoc.hub.pins import IMAGE_SETTINGS, TOKENIZER
from divedoc.tools.release.build import build_release
from divedoc.tools.release.verify import verify_release


def test_get_processor_needs_access_and_reads_the_pinned_commits(upstream, page, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(OSError, match=f"gated.*accept its terms at https://huggingface.co/{TOKENIZER.repo}.*HF_TOKEN"):
        get_processor()
    processor = get_processor(TOKEN, 96, 64, 2)
    inputs = processor(page, "", suffix="<loc0001>", return_tensors="np")
    assert inputs.input_ids.tolist() == [[257152, 257152, 2, 108, 256001, 1]]
    assert inputs.pixel_values.shape == (1, 3, 96, 64) and str(TOKENIZER) in repr(processor)
    assert not any(TOKEN.encode() in content for content in processor.files().values())


def test_the_default_build_checks_paligemma_s_ids(upstream, tmp_path):
    files = upstream.repos[TOKENIZER.repo].commits[TOKENIZER.commit]
    files["tokenizer.json"] = files["tokenizer.json"].replace(b'"<loc0000>"', b'"<other>"')
    with pytest.raises(ValueError, match="'<loc0000>' the id 257153, not PaliGemma's 256000"):
        build_release(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_default_build_verifies_against_upstream(upstream, tmp_path, monkeypatch):
    lock = build_release(tmp_path / "out", "ard-hres")
    assert lock.pins == {"tokenizer": str(TOKENIZER), "image_settings": str(IMAGE_SETTINGS)}
    for name in "NOTICE-gemma.txt", "README.md":
        assert "subject to the Gemma Terms of Use" in (tmp_path / "out" / name).read_text()
    monkeypatch.setattr("divedoc.tools.release.verify._run_check", lambda *_: None)
    assert "as upstream" in verify_release(str(tmp_path / "out"), upstream=True)
    monkeypatch.setattr("divedoc.published.pinned_image_settings", lambda: {"resample": 3})
    with pytest.raises(ValueError, match=f"differ from {IMAGE_SETTINGS} in resample"):
        verify_release(str(tmp_path / "out"), upstream=True)


def test_a_fine_grained_token_is_told_what_it_lacks(upstream):
    with pytest.raises(OSError, match=r"\(403: .*fine-grained token also needs its permission to read public gated"):
        get_processor(FINE_GRAINED)
