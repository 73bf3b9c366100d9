"""Very long pages, which are asked in parts."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import lively_stub, noise, saved, tiny
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from divedoc.base.settings import Settings
from divedoc.generation.parts import part_spans

STAMP = 40, 2310, 160, 2340


def stamp_finder(processor):
    """A model that answers with the box of what is red on its canvas, and is as sure as that is large."""
    model, steps = lively_stub(processor), 5
    model.takes_page_features = False

    def generate(input_ids, pixel_values, **_):
        rows, sureness = [], []
        for red, green, _ in pixel_values.numpy():
            is_red, on_page = (red > 0) & (green < 0), red > -0.9
            frame = on_page if processor.region_frame == "page" else np.ones_like(on_page)
            start, stop = np.argwhere(frame).min(0), np.argwhere(frame).max(0) + 1
            places = np.argwhere(is_red if is_red.any() else frame)
            corners = (np.array([places.min(0), places.max(0) + 1]) - start) / (stop - start)
            tokens = [f"<loc{round(value * 1023):04}>" for value in corners.ravel()]
            rows.append([*processor.tokenizer.convert_tokens_to_ids(tokens), processor.tokenizer.eos_token_id])
            sureness.append(np.log1p(is_red.sum()))
        new = torch.tensor(rows)
        logits = torch.nn.functional.one_hot(new, len(processor.tokenizer)) * torch.tensor(sureness)[:, None, None]
        return SimpleNamespace(sequences=torch.cat([input_ids, new], 1), logits=[logits[:, n] for n in range(steps)])

    model.generate = generate
    return model


def screenshot():
    page = Image.new("RGB", (200, 3000), "white")
    ImageDraw.Draw(page).rectangle(STAMP, "red")
    return page


def stored_sideways(page):
    exif = Image.Exif()
    exif[274] = 6
    return saved(page.transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif)


@pytest.mark.parametrize("frame", ["page", "canvas"])
@pytest.mark.parametrize("source", ["image", "array", "sideways", "pdf", "wide"])
def test_a_region_comes_back_in_the_pages_frame(source, frame):
    processor, page = tiny(size=256), screenshot()
    processor.region_frame = frame
    wide = page.transpose(Image.Transpose.TRANSPOSE)
    sources = {"image": page, "array": np.array(page), "sideways": stored_sideways(page), "pdf": saved(page, "PDF")}
    given = sources.get(source, wide)
    (answer,) = processor.answer(stamp_finder(processor), [Image.new("RGB", (90, 90), "white"), given], "Stamp?")
    (region,) = processor.decode_regions(answer.text, wide.size if source == "wide" else page.size)
    expected = [STAMP[index] for index in ((1, 0, 3, 2) if source == "wide" else range(4))]
    assert region.box == pytest.approx(expected, abs=6 if frame == "page" else 10)
    assert answer.page_index == 1
    assert sorted(each.page_index for each in answer.candidates) == [0] + [1] * (19 if source == "pdf" else 15)


def test_parts_are_answered_as_pages_of_their_own_for_each_question(p):
    model, page, questions = lively_stub(p), Image.fromarray(noise(100, 580)), ["Who?", "And where?"]
    parts = [page.crop((0, top, 100, top + 100)) for top in range(0, 481, 80)]
    for batch_size in 1, 3:
        answers = p.answer(
            model, page, questions, max_new_tokens=3, batch_size=batch_size, suppress_tokens=range(260, 1500)
        )
        expected = p.answer(model, parts, questions, max_new_tokens=3, suppress_tokens=range(260, 1500))
        for answer, wanted in zip(answers, expected, strict=True):
            assert [each.text for each in answer.candidates] == [each.text for each in wanted.candidates]
            assert len({each.confidence for each in answer.candidates}) == 7


def test_the_split_can_be_turned_off_and_the_plain_call_never_splits(p):
    (answer,) = p.answer(lively_stub(p), screenshot(), "Who?", max_new_tokens=1, split_long_pages=False)
    assert len(answer.candidates) == len(p(screenshot(), "Who?").pixel_values) == 1


@pytest.mark.parametrize(
    ("size", "count"), [((1080, 30_000), 19), ((1000, 5000), 1), ((1000, 5001), 3), ((400, 4096), 1), ((400, 4097), 3)]
)
def test_only_a_long_page_that_would_shrink_below_half_is_cut(size, count):
    assert len(part_spans(size, Settings())) == len(part_spans(size[::-1], Settings())) == count


@given(
    short=st.integers(50, 1400),
    ratio=st.floats(1, 100),
    options=st.sampled_from(
        [{}, {"layout": "stretch", "size": 896}, {"size": (1920, 2560), "do_align_long_axis": True}]
    ),
)
def test_parts_cover_the_page_and_overlap(short, ratio, options):
    spans = np.array(part_spans((int(short * ratio), short), Settings.parse(options)))
    assert spans[0, 0] == 0 and spans[-1, 1] == pytest.approx(1)
    assert (spans[:-1, 1] - spans[1:, 0] > 0.199 * np.ptp(spans[0])).all()
