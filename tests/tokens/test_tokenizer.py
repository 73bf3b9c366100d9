import pytest
from helpers import assert_same, tiny
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from divedoc import DIVEdocProcessor


def test_the_caller_s_tokenizer_is_unchanged(standin_folder, page):
    tokenizer = AutoTokenizer.from_pretrained(standin_folder)
    before = tokenizer("<loc0001> x").input_ids, len(tokenizer.get_added_vocab()), tokenizer.all_special_tokens
    processor = DIVEdocProcessor(tiny().image_processor, tokenizer)
    assert processor(page, "<loc0001>", padding=True).input_ids == [[257152] * 4 + [2, 256001, 108]]
    assert processor.tokenizer("<loc0001>").input_ids == [256001]
    assert (
        tokenizer("<loc0001> x").input_ids,
        len(tokenizer.get_added_vocab()),
        tokenizer.all_special_tokens,
    ) == before


def test_what_users_do_with_the_tokenizer_does_not_leak_into_calls(page):
    processor = tiny()
    expected = processor(page, "a long question")
    processor.tokenizer(["abc", "d"], truncation=True, max_length=2, padding=True, split_special_tokens=True)
    assert_same(processor(page, "a long question"), expected)
    processor.tokenizer("a", "bcd", truncation="only_second", max_length=2)
    assert_same(processor(page, "a long question"), expected)
    assert processor.files() == tiny().files()


def test_tokens_added_later_are_used(page):
    processor = tiny()
    processor(page)
    processor.tokenizer.add_tokens(["<cell>"])
    processor.tokenizer.add_tokens(["<row>"], special_tokens=True)
    assert processor(page, "", suffix="<cell><row>").labels[0][-3:] == [1513, 1514, 1]


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("left_behind", [{}, {"truncation": True, "max_length": 2}, {"split_special_tokens": True}])
def test_a_piece_of_the_vocabulary_that_is_registered_later_is_used(page, special, left_behind):
    processor = tiny()
    spelled = processor(page, "", suffix="<0x41>").labels[0]
    size = len(processor.tokenizer)
    processor.tokenizer.add_tokens(["<0x41>"], special_tokens=special)
    processor.tokenizer("abc", **left_behind)
    assert len(processor.tokenizer) == size
    piece = processor.tokenizer.convert_tokens_to_ids("<0x41>")
    assert processor(page, "", suffix="<0x41>").labels[0] == [*spelled[:-7], piece, 1]


def test_tokenizers_that_would_garble_a_row_are_refused(p, page):
    def processor(*pieces):
        backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in ("<unk>", "<s>", "</s>", "a", *pieces)], 0))
        return DIVEdocProcessor(
            p.image_processor, PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
        )

    with pytest.raises(ValueError, match="cannot spell the newline"):
        processor()(page, "a")
    assert processor("\n")(page, "a").input_ids[0][4:] == [1, 3, 4]
    with pytest.raises(ValueError, match="row 0 spells a control token"):
        processor("\n")(page, "a</s>")


def test_parts_of_the_wrong_kind(p):
    with pytest.raises(TypeError, match="tokenizer must be a fast one"):
        DIVEdocProcessor(p.image_processor)
    with pytest.raises(TypeError, match="must be Donut's"):
        DIVEdocProcessor(tokenizer=p.tokenizer)


def test_a_token_that_is_added_again_as_special_decodes_as_in_a_fresh_processor(page):
    used, fresh = tiny(), tiny()
    for processor in used, fresh:
        processor.tokenizer.add_tokens(["<cell>"])
    prompt, row = used(page, "q").input_ids, used(page, "q", suffix="a<cell>b").input_ids
    assert used.decode_answers(row, prompt) == ["a<cell>b"]
    for processor in used, fresh:
        processor.tokenizer.add_tokens(["<cell>"], special_tokens=True)
    assert used.decode_answers(row, prompt) == fresh.decode_answers(row, prompt) == ["ab"]
