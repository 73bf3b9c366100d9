"""Masks as seg tokens, with codec weights that the tests make; and pictures of regions."""

import io
import json
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from helpers import command, draw_page, saved, tiny, write_pdf
from PIL import Image, ImageFilter

from divedoc import Entity, Region
from divedoc.base.files import sha256
from divedoc.generation.page_generator import PageGenerator, Reply
from divedoc.hub.pins import MASK_CODEC
from divedoc.regions.codec import MaskCodec

SIZE = (200, 300)
ELL = [(40, 60), (80, 60), (80, 180), (120, 180), (120, 220), (40, 220)]


MASK = np.zeros(SIZE[::-1], bool)
MASK[60:220, 40:80] = MASK[180:220, 40:120] = True


def overlap(a, b):
    return (a & b).sum() / (a | b).sum()


@pytest.fixture(scope="module")
def codec(tmp_path_factory):
    """Weights that are set, not trained: each of the 4x4 cells gets code 1 if it is mostly inside, and else code 0."""
    weights = {name: np.zeros(value.shape, np.float32) for name, value in MaskCodec().state_dict().items()}
    for layer in 0, 2, 4, 6:
        weights[f"encoder.{layer}.weight"][0, 0, 1:3, 1:3] = 0.25
        weights[f"decoder.{layer + 4}.weight"][0, 0, 1:3, 1:3] = 1
    for name in "encoder.10", "decoder.0", "decoder.12":
        weights[f"{name}.weight"][0, 0] = 1
    weights["decoder.12.bias"][0] = -0.5
    weights["_vq_vae._embedding"] = weights.pop("codebook")
    weights["_vq_vae._embedding"][:, 0] = np.arange(128)
    path = tmp_path_factory.mktemp("codec") / "codec.npz"
    np.savez(path, **weights)
    return path


TEXT = "<loc0205><loc0205><loc0750><loc0614>" + "".join(f"<seg00{code}>" for code in "1100110011001111") + " L"


@pytest.mark.parametrize(
    "mask",
    [
        MASK,
        MASK.tolist(),
        MASK[None] * np.uint8(255),
        MASK * 7,
        torch.tensor(MASK * 0.8 + 0.1),
        Image.fromarray(MASK),
        Image.fromarray(MASK).convert("RGB"),
        Image.merge("LA", [Image.new("L", SIZE), Image.fromarray(MASK).convert("L")]),
        ELL,
        np.array(ELL),
        [np.ravel(ELL).tolist()],
        [[(40, 60), (80, 60), (80, 220), (40, 220)], [80, 180, 120, 180, 120, 220, 80, 220]],
    ],
    ids=lambda mask: type(mask).__name__,
)
def test_every_form_of_a_mask_gives_the_same_text(p, codec, mask):
    assert p.encode_regions([{"mask": mask, "label": "L"}], SIZE, codec) == TEXT


def labelled(**areas):
    values = np.zeros(MASK.shape, np.uint8)
    for label, area in areas.items():
        values[area] = int(label[1:])
    return values


BORDER = np.asarray(Image.fromarray(MASK).convert("L").filter(ImageFilter.MaxFilter(3))) > 0


@pytest.mark.parametrize(
    "mask",
    [
        labelled(_255=np.s_[:9], _1=MASK),
        labelled(_255=BORDER, _20=MASK),
        labelled(_255=MASK, _1=np.s_[5]),
        labelled(_2=np.s_[:9], _1=MASK).astype(float),
        labelled(_128=np.s_[:9], _255=MASK),
        Image.fromarray(np.dstack([MASK, MASK[::-1] & ~MASK, MASK & False]) * np.uint8(255)),
        labelled(_255=np.s_[-9:], **{f"_{n}": np.s_[6 * n : 6 * n + 5, 9:99] for n in range(1, 41)}),
        labelled(**{f"_{n}": np.s_[n // 10 * 9 : 200, n % 10 * 20 :] for n in range(1, 201)}),
    ],
    ids=["ignored area", "ignored border", "a thin line", "two labels", "grey levels", "colours", "40", "200"],
)
def test_a_mask_of_several_labels_is_refused(p, codec, page, mask):
    with pytest.raises(ValueError, match=r"region 0 with several labels, \[.*pick one, as with np.asarray\(mask\) =="):
        p.encode_regions([{"mask": mask}], SIZE, codec)
    with pytest.raises(ValueError, match="several labels"):
        p.draw_regions(page, [{"box": (1, 2, 30, 40)}], [mask])


def test_soft_edges_are_no_labels(p, codec):
    hard = Image.fromarray(MASK).convert("L")
    blurred = [hard.filter(ImageFilter.GaussianBlur(radius)) for radius in (0.5, 2, 15)]
    lossy = [Image.open(io.BytesIO(saved(hard, "JPEG", quality=quality))) for quality in range(10, 101, 5)]
    smoothed = hard.resize((400, 600)).rotate(9).reduce(2), hard.resize((100, 150)).resize(SIZE, Image.BILINEAR)
    ramp = np.broadcast_to(np.arange(200, dtype=np.uint8) // 4 * 4, MASK.shape)  # mostly flat, in small steps
    for soft in *blurred, *lossy, *smoothed, ramp:
        expected = p.encode_regions([{"mask": np.asarray(soft) >= 128}], SIZE, codec)
        assert p.encode_regions([{"mask": soft}], SIZE, codec) == expected


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_coco_s_run_lengths(p, codec, monkeypatch):
    coco = pytest.importorskip("pycocotools.mask")
    packed = coco.encode(np.asfortranarray(MASK, np.uint8))["counts"]
    runs = np.diff([0, *np.flatnonzero(np.diff(MASK.ravel("F"))) + 1, MASK.size])
    for counts in packed, packed.decode(), runs.tolist(), runs:
        assert p.encode_regions([{"mask": {"size": [300, 200], "counts": counts}, "label": "L"}], SIZE, codec) == TEXT
    for counts in runs[:-1].tolist(), [*runs, 9], [-1], None:
        with pytest.raises(ValueError, match="not COCO's size and counts that fill it"):
            p.encode_regions([{"mask": {"size": [300, 200], "counts": counts}}], SIZE, codec)
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    with pytest.raises(ValueError, match="pip install pycocotools"):
        p.encode_regions([{"mask": {"size": [300, 200], "counts": packed}}], SIZE, codec)


@pytest.mark.parametrize("frame", ["page", "canvas"])
@pytest.mark.parametrize("settings", [{}, {"layout": "stretch"}, {"do_align_long_axis": True}], ids=str)
def test_masks_come_back_on_the_upright_page(codec, frame, settings):
    processor = tiny(size=(900, 600), **settings)
    processor.region_frame = frame
    text = processor.encode_regions([{"box": (10, 20, 50, 40)}, {"mask": MASK}], SIZE, codec)
    regions = processor.decode_regions(text, SIZE)
    masks = processor.decode_masks(regions, SIZE, codec)
    assert (masks.shape, masks.dtype) == ((2, 300, 200), bool) and overlap(masks[1], MASK) > 0.9
    assert masks[0].sum() == pytest.approx(800, rel=0.1) and np.array_equal(
        processor.decode_masks(text, SIZE, codec), masks
    )
    is_turned = frame == "canvas" and "do_align_long_axis" in settings
    assert "".join(map(str, regions[1].seg)) == ("1111111110001000" if is_turned else "1100110011001111")


def test_a_thousand_regions_need_no_more_memory_than_their_output(p, codec):
    regions = p.decode_regions(TEXT, SIZE) * 1000
    p.decode_masks(regions[:1], SIZE, codec)
    tracemalloc.start()
    masks = p.decode_masks(regions, SIZE, codec)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.05 * masks.nbytes and (masks == masks[0]).all()


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ({"box": (1, 2, 30, 40), "category": "L"}, r"\['category'\] on region 0, which would be lost"),
        ({"box": (0.1, 0.2, 0.5, 0.6)}, "look like fractions"),
        ({"mask": np.array(ELL) / 300}, "look like fractions"),
        ({"mask": MASK.T}, r"shape \(200, 300\)"),
        ({"mask": MASK & False}, "is empty"),
        ({"mask": MASK, "box": (150, 0, 190, 9)}, "outside its box"),
        ({"mask": MASK - 0.5}, "threshold it first"),
        ({"mask": MASK, "seg": range(16)}, "both a mask and a seg"),
        ({"mask": "mask.png"}, "pass an array, an image or a polygon"),
        ({"label": "L"}, "no box"),
    ],
)
def test_nothing_is_dropped_unseen(p, codec, region, message):
    with pytest.raises((TypeError, ValueError), match=f"^the list of regions .*{message}"):
        p.encode_regions([region], SIZE, codec)


def test_only_the_pinned_weights_are_used_unless_others_are_named(p, codec, hub, monkeypatch):
    regions = [{"mask": MASK, "label": "L"}]
    p.encode_regions(regions, SIZE, codec)
    with (
        monkeypatch.context() as patch,
        pytest.raises(OSError, match=r"download https://\S+/vae-oid\.npz and pass its path"),
    ):
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        p.encode_regions(regions, SIZE)
    hub.add(f"spaces/{MASK_CODEC.repo}", {"vae-oid.npz": codec.read_bytes()}, MASK_CODEC.commit)
    with pytest.raises(ValueError, match="does not have the pinned codec's hash"):
        p.encode_regions(regions, SIZE)
    monkeypatch.setattr("divedoc.regions.codec.MASK_CODEC_SHA256", sha256(codec.read_bytes()))
    assert p.encode_regions(regions, SIZE) == TEXT


def test_a_pickle_is_never_read(p, codec, tmp_path):
    np.savez(tmp_path / "pickled.npz", **dict(np.load(codec)) | {"encoder.0.bias": np.array([{}])})
    with pytest.raises(ValueError, match="is not a mask codec"):
        p.decode_masks(TEXT, SIZE, tmp_path / "pickled.npz")


def test_a_real_label_mask(p, codec, data):
    mask = Image.open(data / "hard/label_mask.png")
    with pytest.raises(ValueError, match=r"several labels, \[1, 255\]"):
        p.encode_regions([{"mask": mask}], mask.size, codec)


def test_goldens_of_big_vision(p, data):
    codec = data / "masks/mask-codec-standin.npz"
    for case in json.loads((data / "masks/golden.json").read_text()):
        mask, decoded = (Image.open(data / "masks" / case[key]) for key in ("mask", "decoded"))
        for region in {"mask": mask}, {"mask": mask, "box": case["box"]}:
            assert p.encode_regions([region], mask.size, codec) == case["text"]
        assert (
            overlap(p.decode_masks(p.decode_regions(case["text"], mask.size), mask.size, codec)[0], np.array(decoded))
            > 0.995
        )


@pytest.mark.parametrize("canvas", [64, 700])
def test_a_box_in_points_is_the_same_under_every_canvas(canvas):
    processor, pdf, regions = tiny(size=canvas), write_pdf(), [{"box": (30, 20, 150, 100)}]
    size = processor.load_pages(pdf).page_size(0)
    text = "<loc0102><loc0102><loc0512><loc0512>"
    assert size == (300, 200) and processor.encode_regions(regions, size) == text
    batch = processor.collator()([{"image": pdf, "question": "detect", "regions": regions}])
    assert processor.decode(batch.labels[0]) == f"{text}<eos>"
    picture = np.asarray(processor.draw_regions(pdf, regions))
    assert coloured(picture) == pytest.approx(np.array(regions[0]["box"]) * canvas / 200, abs=1.5)


def coloured(picture):
    """The box around all that is not grey."""
    picture = np.asarray(picture)
    return Image.fromarray(picture[..., 0] != picture[..., 2]).getbbox()


@pytest.mark.parametrize("scale", [1, 20])
def test_drawing_is_legible_at_any_size(p, scale):
    page, box = Image.new("L", (200 * scale, 300 * scale), 255), tuple(scale * edge for edge in (40, 60, 120, 220))
    assert coloured(p.draw_regions(page, [Region(box)])) == box and page.getextrema() == (255, 255)
    label_top = coloured(p.draw_regions(page, [Entity("SUM", "9", 0, 1, box)]))[1]
    assert box[1] - label_top >= max(9, page.width / 60)
    assert (
        coloured(p.draw_regions(page, [Region((page.width - 5, 0, page.width, 5), "a long label")]))[0]
        < page.width - 40
    )
    tinted = np.asarray(p.draw_regions(page, [Region(box)], [MASK]))
    assert tinted[100 * scale, 60 * scale, 2] < 230 and tinted[100 * scale, 100 * scale, 2] == 255


def test_ask_previews_the_answer_s_regions(p, toy, codec, tmp_path, monkeypatch):
    page = draw_page(size=SIZE)
    page.save(tmp_path / "a.png")
    monkeypatch.setattr(
        PageGenerator, "_generate", lambda _, prompts: [Reply(TEXT, 0.5, True, 9, [1], [-0.7])] * len(prompts)
    )
    options = "--model", toy, "--codec", codec, "--preview", tmp_path / "o.png"
    assert command("ask", tmp_path / "a.png", "-q", "segment L", *options) == 0
    expected = p.draw_regions(page, p.decode_regions(TEXT, SIZE), p.decode_masks(TEXT, SIZE, codec))
    assert Image.open(tmp_path / "o.png").tobytes() == expected.tobytes() != page.tobytes()
