"""Rows in the shapes of public datasets."""

import json

import datasets
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, assistant, draw_page, pixels, saved, user
from PIL import Image, ImageOps

A, B = draw_page(0), draw_page(9)
TWO = saved(A, "TIFF", save_all=True, append_images=[B])
ASKED = {"question": "Who?", "answer": "Me"}
PARSES = [{"question": "Who?", "answer": "Me"}, {"question": "Who?", "answer": "I"}]


def read(p, row, **options):
    batch = p.collator(**options)([row])
    return p.decode(batch.input_ids[0]).partition("<bos>")[2], p.decode(batch.labels[0])


@pytest.mark.parametrize(
    "row",
    [
        *({name: A} | ASKED for name in ("file_name", "image_path", "pdf", "image_1")),
        {"images": [A], "texts": [{"user": "Who?", "assistant": "Me", "source": "x"}]},
        {"image": A, "prefix": "Who?", "suffix": "Me"},
        {"image": A, "ground_truth": json.dumps({"gt_parses": PARSES})},
        {"images": [A], "instruction": "<image>Who?", "input": "", "output": "Me", "system": "", "history": []},
        {"images": [A], "query": "Who?", "response": "Me"},
        {"images": [A], "prompt": [user("Who?")], "completion": [assistant("Me")]},
        {"images": [A], "prompt": "Who?", "completion": "Me"},
        {"image": A, "query": {"de": "Wer?", "en": "Who?"}, "answers": ["Me"], "answer": {"text": "x"}},
        {"image": A, "question": "Who?", "answers": {"text": ["Me"], "answer_start": [0]}},
        *({"image": A, "question": "Who?", "answers": cell} for cell in ("['Me', 'I']", '["Me"]', "['Me' 'I']", "Me")),
        {"image": TWO, "page_index": 0} | ASKED,
        {"image": TWO, "page_number": "1", "page_index": 0.0, "page": 7} | ASKED,
        {"images": [B, TWO], "page_index": 1} | ASKED,
        {"image": A, "page": 3, "page_index": float("nan")} | ASKED,
    ],
)
def test_each_shape_equals_the_call(p, row):
    assert_same(p.collator()([row]), p(A, "Who?", suffix="Me", return_tensors="pt"))


@pytest.mark.parametrize(
    ("row", "options", "text", "learned"),
    [
        ({"query": "c", "response": "d", "history": [["a", "b"]]}, {}, "a\nb<eos>c\nd<eos>", "b<eos>d<eos>"),
        ({"prompt": [user("a"), assistant("b"), user("c")], "completion": "d"}, {}, "a\nb<eos>c\nd<eos>", "d<eos>"),
        (
            {"messages": [user("a"), assistant("b"), user("c"), assistant("d") | {"weight": 0}]},
            {},
            "a\nb<eos>c\nd<eos>",
            "b<eos>",
        ),
        ({"instruction": "a", "input": "b", "output": "c"}, {}, "a\nb\nc<eos>", "c<eos>"),
        ({"question": "a", "answer": "['b']"}, {}, "a\n['b']<eos>", "['b']<eos>"),
        ({"question": "a", "answers": "[sic]"}, {}, "a\n[sic]<eos>", "[sic]<eos>"),
        ({"question": "a", "answers": "[1.50]"}, {}, "a\n1.50<eos>", "1.50<eos>"),
        (ASKED | {"system": "Be brief"}, {"system": "prefix"}, "Be brief\nWho?\nMe<eos>", "Me<eos>"),
        ({"messages": [("system", "s"), user("a"), assistant("b")]}, {"system": "drop"}, "a\nb<eos>", "b<eos>"),
        (ASKED | {"q": "a", "gold": "b"}, {"column_map": {"question": "q", "gold": "answers"}}, "a\nb<eos>", "b<eos>"),
        (ASKED | {"page_number": 9}, {"column_map": {"page_number": None}}, "Who?\nMe<eos>", "Me<eos>"),
    ],
)
def test_what_is_said_and_what_is_learned(p, row, options, text, learned):
    assert read(p, {"image": A} | row, **options) == (text, learned)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"scan": A} | ASKED, r"no page in its columns \['scan', .*column_map.*text_only"),
        ({"image": None} | ASKED, "no page"),
        ({"image": TWO, "page": 1} | ASKED, r"page=1 .*page_index \(from 0\) or page_number \(from 1\)"),
        ({"image": TWO, "page_number": 0} | ASKED, "page_number=0, which counts from 1, but 2 pages"),
        ({"image": A, "page_index": 1} | ASKED, "but 1 page"),
        ({"image": TWO, "page_index": 1, "page_number": 1} | ASKED, "different pages"),
        ({"image": TWO, "page_index": 0.5} | ASKED, "whole number"),
        ({"images": [A, B], "question": "<image>Who?", "answer": "Me"}, "1 <image> mark but 2 pages"),
        ({"image": A, "system": "In French"} | ASKED, "system='prefix'"),
        ({"image": A, "videos": ["a.mp4"]} | ASKED, "has videos"),
        ({"image": A, "query": {"de": "Wer?"}, "answer": "Ich"}, "none in 'en'"),
        ({"image": A, "ground_truth": '{"meta": {"menu": 1}}'}, "without a gt_parse"),
        ({"image": A, "answer": "Me"}, "needs messages, question"),
        ({"image": A, "messages": [user("a"), assistant("b") | {"loss": False}]}, "no answer to learn"),
        ({"image": A, "messages": [user("a"), assistant("b") | {"weight": 0.5}]}, "learned or not"),
        ({"image": A, "regions": []} | ASKED, "both an answer and regions"),
        ({"image": TWO, "question": "q", "regions": []}, "regions and 2 pages"),
    ],
)
def test_rows_that_are_refused(p, row, message):
    with pytest.raises(ValueError, match=f"^row 0 .*{message}"):
        p.collator()([row])


RECEIPT = {"menu": [{"nm": "Tea", "cnt": 2}, {"nm": "Bun"}], "text": "Thanks"}
RECEIPT_TEXT = "<s_menu><s_nm>Tea</s_nm><s_cnt>2</s_cnt><sep/><s_nm>Bun</s_nm></s_menu><s_text>Thanks</s_text>"


@pytest.mark.parametrize(
    ("row", "question"),
    [
        ({"ground_truth": json.dumps({"gt_parse": RECEIPT, "meta": {"split": "train"}})}, "extract"),
        ({"ground_truth": {"gt_parses": [RECEIPT, {"menu": "other"}]}}, "extract"),
        ({"ground_truth": {"gt_parse": RECEIPT}, "question": "Read it"}, "Read it"),
        *(({name: cell}, "extract") for name in ("answer", "gt_parse") for cell in (RECEIPT, json.dumps(RECEIPT))),
        ({"question": None, "answers": [RECEIPT]}, "extract"),
        ({"question": "Read it", "answer": RECEIPT}, "Read it"),
        ({"prefix": "Read it", "suffix": RECEIPT}, "Read it"),
        ({"prompt": "Read it", "completion": RECEIPT}, "Read it"),
        ({"messages": [user("Read it"), assistant(RECEIPT)]}, "Read it"),
    ],
)
def test_a_dict_is_learned_as_a_structure(p, row, question):
    assert_same(p.collator()([{"image": A} | row]), p(A, question, suffix=RECEIPT_TEXT, return_tensors="pt"))


def test_a_structure_keeps_its_digits_and_gains_no_keys(p):
    answers = [RECEIPT, {"menu": [{"price": "1.50"}], "total": {"cash": "2"}}]
    text = datasets.Value("string")  # Left to infer the types, pyarrow 22 would sort the keys.
    item = {"nm": text, "cnt": datasets.Value("int64"), "price": text}
    kinds = {"menu": [item], "text": text, "total": {"cash": text}}
    stored = datasets.Dataset.from_dict({"answer": answers}, datasets.Features(answer=kinds))[0]
    assert stored["answer"]["total"] is None
    assert read(p, {"image": A} | stored)[1] == RECEIPT_TEXT + "<eos>"
    assert read(p, {"image": A, "ground_truth": '{"gt_parse": {"a": 1.50}}'})[1] == "<s_a>1.50</s_a><eos>"
    assert read(p, {"image": A, "answer": [{"a": 1}, {"a": 2}]})[1] == "<s_a>1</s_a><sep/><s_a>2</s_a><eos>"
    assert read(p, {"image": A, "question": "As JSON", "answer": '{"a": 1}'})[1] == '{"a": 1}<eos>'


def test_a_structure_that_cannot_be_written_is_refused(p):
    endless = {}
    endless["a"] = endless
    for answer, cause in (endless, "is nested over the limit"), ({"note": "a<sep/>b"}, "would be read as a tag"):
        with pytest.raises(ValueError, match=f"row 0: the structure .*{cause}"):
            p.collator()([{"image": A, "answer": answer}])


def test_numbered_pages_and_picked_pages_keep_their_order(p):
    for row in {"image_10": A, "image_2": B, "image_3": None}, {"image": TWO, "page_number": "[2, 1]"}:
        np.testing.assert_array_equal(p.collator()([row | ASKED]).pixel_values, pixels(p, [B, A]))


def test_regions_are_encoded_on_the_upright_page(p):
    exif, regions = Image.Exif(), [{"box": [9, 12, 45, 60], "label": "total"}]
    exif[274] = 6
    row = {"image": saved(A.rotate(90, expand=True), "PNG", exif=exif), "question": "detect", "regions": regions}
    assert read(p, row)[1] == "<loc0102><loc0102><loc0512><loc0512> total<eos>"
    with pytest.raises(ValueError, match="which a transform could move"):
        p.collator(transform=ImageOps.mirror)([row])


def test_the_rows_of_public_datasets(p, data):
    for case in map(json.loads, (data / "text/rows.jsonl").read_text("utf-8").splitlines()):
        if case["expected"] == "refused":
            with pytest.raises(ValueError, match=r"^row 0 "):
                p.collator(data)([case["row"]])
        else:
            pages = len(p.collator(data)([case["row"]]).pixel_values)
            assert (pages, *read(p, case["row"], image_root=data)) == tuple(case["expected"].values()), case["shape"]


@pytest.mark.parametrize(
    "column",
    [
        np.array,
        lambda values: pd.Series(values, index=[9, 7]),
        lambda values: datasets.Dataset.from_dict({"x": values})["x"],
    ],
    ids=["array", "Series", "datasets"],
)
def test_a_column_works_wherever_a_list_does(p, column, tmp_path):
    paths, texts, tags = [str(tmp_path / "a.png"), str(tmp_path / "b.png")], ["a", "bc"], ["O", "B-X"]
    A.save(paths[0])
    B.save(paths[1])
    chats = [[{"role": "user", "content": text}] for text in texts]
    for call in (
        lambda kind: p(kind(paths), kind(texts), suffix=kind(texts), return_tensors="np"),
        lambda kind: p.image_processor(kind(paths)),
        lambda kind: p.encode_words(kind(texts), kind(tags), label2id=kind(tags)),
        lambda kind: p.encode_words(
            kind([texts, texts]), kind([tags, tags]), label2id=tags, text=kind(texts), padding=True
        ),
        lambda kind: p.collator()([{"images": kind(paths), "question": "q", "answers": kind(texts)}]),
        lambda kind: {"text": p.apply_chat_template(kind(chats))},
        lambda kind: {"fields": p.split_fields("xa1bc2", kind(texts))},
        lambda kind: {"answers": p.decode_answers([[2, *p.tokenizer("xbc").input_ids]], [[2]], kind(texts))},
    ):
        assert_same(call(column), call(list))


def test_an_empty_question_cell_is_named(p):
    with pytest.raises(ValueError, match="row 0 has nothing in its column 'Frage'"):
        p.collator(column_map={"question": "Frage"}, text_only=True)([{"Frage": None, "answer": "a"}])
