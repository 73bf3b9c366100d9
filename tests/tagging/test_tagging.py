"""Words to rows, and predictions back to entities."""

import json
import pickle
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from divedoc.tagging.entities import chunks

LABELS = {"O": 1, "B-SUB-TOTAL": 4, "I-SUB-TOTAL": 9, "E-SUB-TOTAL": 2, "S-SUB-TOTAL": 7}
NAMES = {id_: name for name, id_ in LABELS.items()}


def recovered(inputs, key="labels"):
    """Each document's values on its first pieces, by word."""
    documents = {}
    for row, owner in enumerate(inputs.get("overflow_to_sample_mapping", range(len(inputs["input_ids"])))):
        for word, first, value in zip(
            inputs["word_ids"][row], inputs["label_mask"][row], inputs[key][row], strict=True
        ):
            if first:
                documents.setdefault(owner, {})[word] = value
    return [[words[index] for index in range(len(words))] for words in documents.values()]


def test_literal_row(p, page):
    inputs = p.encode_words(
        ["ab", "", "é"], ["B-SUB-TOTAL", "E-SUB-TOTAL", "O"], images=page, text="?", label2id=LABELS
    )
    assert p.decode(inputs.input_ids[0]) == "<image>" * 4 + "<bos>?\nab  é"
    assert inputs.token_type_ids == [[0] * 13] and len(inputs.pixel_values) == 1
    assert inputs.labels == [[-100] * 7 + [4, -100, 2, -100, 1, -100]]
    assert inputs.label_mask == [[label != -100 for label in inputs.labels[0]]]
    assert inputs.word_ids == [[-1] * 7 + [0, 0, 1, -1, 2, 2]]
    assert inputs.offset_mapping[0][7:] == [[0, 1], [1, 2], [3, 3], [0, 0], [4, 5], [4, 5]]


def test_later_pieces_take_the_inside_form(p):
    config = SimpleNamespace(label2id=LABELS)
    inputs = p.encode_words(["aa"] * 5, list(LABELS), label2id=config, label_all_tokens=True, separator="")
    assert inputs.labels[0][2:] == [1, 1, 4, 9, 9, 9, 2, 9, 7, 9]


def test_words_are_tokenised_as_running_text_and_stay_text(any_vocabulary):
    p, words = any_vocabulary, ["Total", "due:", "1,280.50", "naïve", "🙂"]
    assert p.encode_words(words).input_ids[0][2:] == p.tokenizer(" ".join(words), add_special_tokens=False).input_ids
    words = ["<image>", p.tokenizer.eos_token, "<loc0001>", "<pad>"]
    ids = p.encode_words(words).input_ids[0][2:]
    assert not set(ids) & set(p.tokenizer.convert_tokens_to_ids(words)) and p.decode(ids) == " ".join(words)


@given(
    st.lists(st.text(max_size=4), min_size=1, max_size=30),
    st.sampled_from(["", " "]),
    st.integers(0, 17),
    st.sampled_from(["left", "right"]),
)
def test_any_words_keep_their_alignment_across_windows(any_vocabulary, words, separator, stride, side):
    tags = list(range(len(words)))
    inputs = any_vocabulary.encode_words(
        words, tags, separator=separator, max_length=20, stride=stride, padding=True, padding_side=side
    )
    assert recovered(inputs) == [tags] and all(len(row) <= 20 for row in inputs.input_ids)
    starts = [len(separator.join([*words[:index], ""])) for index in tags]
    assert [start for start, _ in recovered(inputs, "offset_mapping")[0]] == starts


def test_entities_have_their_words_text_and_box(p):
    words, tags = [["Sub", "total", "x"], ["9"]], [["B-SUB-TOTAL", "E-SUB-TOTAL", "O"], ["S-SUB-TOTAL"]]
    boxes = [[(1, 2, 3, 4), (5, 1, 8, 3), (0, 0, 9, 9)], None]
    inputs = p.encode_words(words, tags, boxes=boxes, label2id=LABELS, return_tensors="pt")
    inputs = pickle.loads(pickle.dumps(inputs)).to("cpu")
    assert all(torch.is_tensor(value) for value in inputs.values())
    logits = torch.nn.functional.one_hot(inputs.labels.clamp(min=0)).bfloat16()
    expected = [[p.Entity("SUB-TOTAL", "Sub total", 0, 2, (1, 1, 8, 4))], [p.Entity("SUB-TOTAL", "9", 0, 1, None)]]
    for predictions in inputs.labels, logits, inputs.labels.tolist():
        assert p.decode_entities(predictions, inputs, {str(id_): name for id_, name in NAMES.items()}) == expected
    with pytest.raises(ValueError, match=r"row 0 has id 0 on word 0 \('Sub'\)"):
        p.decode_entities(inputs.labels * 0, inputs, NAMES)
    with pytest.raises(TypeError, match="lost the words"):
        p.decode_entities(logits, dict(inputs), NAMES)


def test_half_a_character_names_its_row(p):
    with pytest.raises(ValueError, match="row 1 holds half of a character"):
        p.encode_words([["a"], ["b", "\ud83d"]])


def test_raw_text_keeps_its_own_spacing(p):
    inputs = p.encode_words("  New\tYork \n", return_tensors="np")
    assert p.decode_entities(np.ones_like(inputs.input_ids), inputs, ["O", "I-CITY"]) == [
        [("CITY", "New\tYork", 0, 2, None)]
    ]


def test_the_window_with_more_context_decides(p):
    inputs = p.encode_words(list("abcdefgh"), separator="", max_length=8, stride=4, return_tensors="np")
    by_window = np.broadcast_to(np.arange(2)[:, None], (2, 8))
    assert [(e.label, e.text) for e in p.decode_entities(by_window, inputs, ["X", "Y"])[0]] == [
        ("X", "abcd"),
        ("Y", "efgh"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tags": [["O"], ["O", "B-DATE"]]}, r"row 1 has the unknown tag 'B-DATE' on word 1 \('cccc'\)"),
        ({"tags": [["O"], ["O"]]}, r"row 1 has 2 words .*word 1 \('cccc'\) has none"),
        ({"tags": [["O"], None]}, "row 1 has no tags"),
        ({"boxes": [None, [(0, 0, 1, 1), (5, 5, 1, 1)]]}, "row 1 has the box .* on word 1"),
        ({"max_length": 6, "truncation": True}, "row 1 .*never dropped.*stride"),
        ({"max_length": 6, "stride": 0}, r"row 1 needs max_length of at least 7.*word 1"),
        ({"stride": 1}, "no max_length"),
    ],
)
def test_bad_documents(p, options, message):
    with pytest.raises(ValueError, match=message):
        p.encode_words([["a"], ["b", "cccc"]], label2id=LABELS, **options)


@given(st.lists(st.sampled_from(["O", *(f"{place}-{label}" for place in "BIES" for label in ("X", "SUB-TOTAL"))])))
def test_chunks_agree_with_seqeval(tags):
    seqeval = pytest.importorskip("seqeval.metrics.sequence_labeling")
    assert list(chunks(tags)) == [(label, start, last + 1) for label, start, last in seqeval.get_entities(tags)]


def spans_of(tags):
    """An oracle for well-formed tags: an entity is a tag other than O, and the inside or end tags that follow it."""
    places = "".join(tag[0] for tag in tags)
    return [(tags[match.start()][2:], *match.span()) for match in re.finditer("[BS]I*E?", places)]


def corpus(name, data, p):
    if name == "funsd":
        for path in (data / "funsd").glob("*.json"):
            fields = json.loads(path.read_bytes())["form"]
            yield zip(
                *[
                    (word["text"], f"{'I' if n else 'B'}-{field['label']}")
                    for field in fields
                    for n, word in enumerate(field["words"])
                ],
                strict=True,
            )
    elif name == "segmented":
        yield from map(
            p.segmentation_tags, (data / "text/zh_gsdsimp_dev_segmented.txt").read_text("utf-8").splitlines()
        )
    else:
        first = int(name.startswith("zh"))
        for sentence in (data / "text" / name).read_text("utf-8").strip().split("\n\n"):
            lines = [
                line.split("\t")[first : first + 2]
                for line in sentence.split("\n")
                if line.count("\t") and not line.startswith("# ")
            ]
            yield zip(*lines, strict=True)


@pytest.mark.parametrize("name", ["funsd", "wnut17_dev.conll", "zh_gsdsimp_dev.iob2", "segmented"])
def test_gold_tags_survive_real_corpora(any_vocabulary, data, name):
    p = any_vocabulary
    words, tags = zip(*(tuple(document) for document in corpus(name, data, p)), strict=True)
    names, separator = (
        sorted({tag for row in tags for tag in row}),
        " " if name in ("funsd", "wnut17_dev.conll") else "",
    )
    inputs = p.encode_words(words, tags, label2id=names, separator=separator, max_length=128, stride=16)
    assert [[names[id_] for id_ in row] for row in recovered(inputs)] == list(map(list, tags))
    for entities, document, gold in zip(p.decode_entities(inputs.labels, inputs, names), words, tags, strict=True):
        assert [(e.label, e.start, e.end) for e in entities] == spans_of(gold)
        assert all(e.text == separator.join(document[e.start : e.end]) for e in entities)


def test_predictions_that_name_no_tag(p):
    inputs = p.encode_words(["a", "b"], [1, 4], return_tensors="pt")
    with pytest.raises(ValueError, match="row 0 has one float32 value for each token; pass integer ids"):
        p.decode_entities(inputs.labels + 0.5, inputs, NAMES)
    with pytest.raises(ValueError, match="row 0 has NaN among its logits"):
        p.decode_entities(torch.full((*inputs.labels.shape, 10), torch.nan, dtype=torch.bfloat16), inputs, NAMES)
