import pickle

import numpy as np
import pytest
import torch
from helpers import assert_same, assistant, draw_page, pixels, saved, spelled, tiny, user
from PIL import ImageOps

PAGE = "<image>" * 4
A, B = draw_page(0), draw_page(9)
ROW = {"image": A, "question": "Who?", "answers": ["Me", "I"]}


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "pages"
    folder.mkdir()
    for path, image in (folder / "a.png", A), (folder / "b.png", B), (tmp_path / "secret.png", B):
        image.save(path)
    return folder


@pytest.mark.parametrize(
    "row",
    [
        ROW,
        {"image": "a.png", "question": "Who?", "answer": "Me", "words": ["OCR"]},
        {"images": [{"bytes": None, "path": "a.png"}], "query": "Who?", "answers": ("Me",)},
        {"messages": [user("Who?", "a.png"), assistant("Me")]},
        {"messages": [user("Who?", None), assistant("Me")], "images": [A]},
        {"messages": [{"role": "user", "content": "Who?"}, assistant("Me")], "image": A},
        {"conversations": [{"from": "human", "value": "<img>a.png</img>\nWho?"}, {"from": "gpt", "value": "Me"}]},
        {
            "conversations": [{"from": "user", "value": "<image>\nWho?"}, {"from": "assistant", "value": "Me"}],
            "image": A,
        },
        {"conversations": [["user", "Who?\n<image>"], ["assistant", "Me"]], "image": "a.png"},
        [["user", "Who?<img> a.png </img>"], ["assistant", "Me"]],
    ],
)
def test_every_shape_of_row_equals_the_call(p, root, row):
    assert_same(p.collator(image_root=root)([row]), p(A, "Who?", suffix="Me", return_tensors="pt"))


@pytest.mark.parametrize(
    "row", [ROW, [{"image": "a.png"}, {"text": "Who?"}], {"query": [{"image": A}, {"text": "Who?"}]}]
)
def test_prediction_leaves_the_answer_out(p, root, row):
    assert_same(p.collator(root, mode="predict")([row]), p(A, "Who?", return_tensors="pt"))


def test_answers_written_as_numbers(p):
    assert spelled(p, p.collator()([ROW | {"answers": [6]}]).labels[0]) == "6<eos>"
    with pytest.raises(TypeError, match="row 0 has content of type float"):
        p.collator()([ROW | {"answers": [1.50]}])


def test_tags_are_text_without_a_root(p):
    batch = p.collator(text_only=True)([[["user", "<img>a.png</img>"], ["assistant", "</img>"]]])
    assert spelled(p, batch.input_ids[0]) == "<bos><img>a.png</img>\n</img><eos>" and "pixel_values" not in batch


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ("<img>a.png", "unclosed"),
        ("a.png</img>", "unopened"),
        ("<img><img>a.png</img></img>", "nested"),
        ("<img>../secret.png</img>", "outside image_root"),
        ("<img>link.png</img>", "outside image_root"),
        ("<img>http://127.0.0.1/a.png</img>", "never fetches"),
    ],
)
def test_bad_tags(p, root, question, message):
    (root / "link.png").symlink_to(root.parent / "secret.png")
    with pytest.raises(ValueError, match=f"^row 1 .*{message}"):
        p.collator(root)([ROW, {"question": question, "answer": "x"}])


def test_no_path_in_a_row_leaves_the_root(p, root):
    secret = root.parent / "secret.png"
    for row in (
        ROW | {"image": secret},
        ROW | {"image": {"path": "../secret.png"}},
        ROW | {"image": {"bytes": str(secret)}},
        ROW | {"image": {"path": {"path": str(secret)}}},
        {"messages": [user("q", str(secret)), assistant("a")]},
        {"words": ["a"], "tags": [0], "images": [secret]},
    ):
        with pytest.raises(ValueError, match=r"row 0 .*outside image_root"):
            p.collator(root)([row])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"image": A, "question": "q", "answers": []}, "no answer to learn"),
        ({"image": A}, "remove_unused_columns=False"),
        (ROW | {"image": [A, B, A]}, "3 pages, over max_pages=2"),
        ([["user", "q"], ["assistant", "a"], ["user", "<img>a.png</img>"]], "a page in message 2"),
        ([["user", "q"], ["assistant", "<img>a.png</img>"]], "in an answer"),
        ([ROW], "a part with 'image', 'question'"),
        ({"words": ["a"], "tags": [0]}, "mixes tagged words"),
    ],
)
def test_bad_rows(p, root, row, message):
    with pytest.raises(ValueError, match=f"^row 1 .*{message}"):
        p.collator(root, max_pages=2)([ROW, row])


def test_every_batch_has_one_shape(p):
    collate = p.collator(max_length=24, max_pages=2, return_positions=True, text_only=True)
    batch = collate([ROW, {"question": "No page?", "answer": "No"}, ROW | {"image": [B, A], "question": "long " * 20}])
    assert {name: value.shape for name, value in batch.items()} == {
        name: value.shape for name, value in collate([ROW] * 3).items()
    }
    assert batch.input_ids.shape == (3, 24)
    assert batch.page_mask.tolist() == [[True, False], [False, False], [True, True]]
    real = batch.page_mask.flatten()
    np.testing.assert_array_equal(batch.pixel_values[real], pixels(p, [A, B, A]))
    assert (batch.pixel_values[~real] == -1).all() and (batch.page_positions[~real] == -1).all()
    assert batch.page_positions[real].flatten(0, 1).tolist() == (batch.input_ids == p.image_token_id).nonzero().tolist()
    with pytest.raises(ValueError, match="over max_length=12"):
        p.collator(max_length=12, truncation=False)([ROW])


def test_hook_columns_and_pickling(p):
    collate = p.collator(transform=ImageOps.mirror, columns=["pixel_values"], keep_columns=["answers"])
    batch = pickle.loads(pickle.dumps(collate))([ROW])
    assert list(batch) == ["pixel_values", "answers"] and batch["answers"] == [["Me", "I"]]
    np.testing.assert_array_equal(batch.pixel_values, pixels(p, ImageOps.mirror(A)))
    with pytest.raises(ValueError, match="row 0 has no column 'id'"):
        p.collator(keep_columns="id")([ROW])
    with pytest.raises(TypeError, match="unknown option 'max_lenght'"):
        p.collator(max_lenght=9)


def test_a_hook_cannot_lose_pages(p):
    two_pages = saved(draw_page(), "TIFF", save_all=True, append_images=[draw_page(9)])
    with pytest.raises(ValueError, match=r"row 0: .*once transformed.* 2 pages"):
        p.collator(transform=lambda page: two_pages)([ROW])


def test_a_user_adds_a_kind_of_content(root):
    processor = tiny()
    processor.tokenizer.add_tokens(["<table>"], special_tokens=True)
    (root / "sums.csv").write_text("1,2\n3,4\n")
    table = processor.ContentKind(
        "tables", ("<csv>", "</csv>"), "<table>", 3, lambda path: np.loadtxt(path, delimiter=",")
    )
    row = {"question": "<img>a.png</img>Is <csv>sums.csv</csv> right?", "answer": "Yes"}
    batch = processor.collator(root, content=[table], return_positions=True)([row])
    assert spelled(processor, batch.input_ids[0]) == f"{PAGE}<bos>Is <table><table><table> right?\nYes<eos>"
    assert batch.tables.tolist() == [[[1, 2], [3, 4]]] and batch.tables_positions.tolist() == [
        [[0, 8], [0, 9], [0, 10]]
    ]


def test_tagged_rows(p):
    names, words, tags = ["O", "B-X"], ["aa", "b", "cc"], ["O", "B-X", "O"]
    options = {"label2id": names, "max_length": 16}
    batch = p.collator(keep_columns=["id"], **options)([{"image": A, "tokens": words, "ner_tags": [0, 1, 0], "id": 7}])
    assert batch.pop("id") == [7]
    assert_same(batch, p.encode_words(words, tags, images=A, padding="max_length", return_tensors="pt", **options))
    assert p.decode_entities(batch.labels, batch, names) == [[("X", "b", 1, 2, None)]]
    unlabelled = p.collator(mode="predict")([{"words": words, "tags": [0, 1, 0]}])
    assert "labels" not in unlabelled and spelled(p, unlabelled.input_ids[0]) == "<bos>\naa b cc"
    assert unlabelled.word_ids[unlabelled.label_mask].tolist() == [0, 1, 2]


@pytest.mark.parametrize("workers", [0, 1])
def test_numpy_batches(p, workers):
    collate = p.collator(return_tensors="np", max_pages=1, text_kwargs={"padding": "max_length"}, max_length=20)
    (batch,) = torch.utils.data.DataLoader([ROW], collate_fn=collate, num_workers=workers)
    assert all(isinstance(value, np.ndarray) for value in batch.values())
    assert_same(batch, p.collator(max_pages=1, max_length=20)([ROW]))


def test_prompts_are_padded_on_the_left_whatever_the_tokenizer_says():
    processor = tiny()
    processor.tokenizer.padding_side = "right"
    assert processor.collator(mode="predict")([ROW, ROW | {"question": "And where?"}]).attention_mask[:, -1].all()
