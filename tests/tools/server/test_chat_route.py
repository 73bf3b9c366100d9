import base64
import json
import math

import pytest
from helpers import assistant, lively_stub, user
from serving import CUT_PNG, LONG_PNG, NEW_TOKENS, PAGES, PDF, PNG, Brake, error_of, http, saying, served

openai = pytest.importorskip("openai")
SAID = "€9.50 ☕ and\n\nmore"


def client_of(port):
    return openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused", max_retries=0)


@pytest.fixture(scope="module")
def client(port):
    with client_of(port) as client:
        yield client


@pytest.fixture(scope="module")
def talker(p):
    with served(p, saying(p, SAID), max_new_tokens=50) as port, client_of(port) as client:
        yield client


def complete(client, *pages, question="Who?", **parameters):
    messages = [http.first_message(question, *pages or [PNG])]
    return client.chat.completions.create(**{"model": "toy", "messages": messages} | parameters)


def streamed_text(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def test_the_model_is_listed(client):
    assert [model.id for model in client.models.list()] == ["toy"] == [client.models.retrieve("toy").id]
    with pytest.raises(openai.NotFoundError, match="ask for 'toy'") as raised:
        complete(client, model="other")
    assert (raised.value.code, raised.value.param) == ("model_not_found", "model")


@pytest.mark.parametrize(("pages", "count"), [([PNG], 1), ([PDF], 4), ([PNG, PNG], 2)], ids=["png", "pdf", "two"])
def test_a_completion_is_that_of_answer_whole_or_streamed(p, client, expected, pages, count):
    answer, completion = expected(pages, "Who?"), complete(client, *pages)
    openai.types.chat.ChatCompletion.model_validate(completion.to_dict())
    (choice,) = completion.choices
    assert (choice.message.content, choice.page_index) == (answer.text, answer.page_index)
    assert choice.confidence == pytest.approx(answer.confidence, rel=1e-4) and choice.finish_reason == "length"
    prompt = count * len(p(PNG, "Who?").input_ids[0])
    usage = {"prompt_tokens": prompt, "completion_tokens": NEW_TOKENS, "total_tokens": prompt + NEW_TOKENS}
    assert completion.usage.to_dict() == usage
    *chunks, last = complete(client, *pages, stream=True, stream_options={"include_usage": True})
    assert streamed_text(chunks) == answer.text and (last.choices, last.usage.to_dict()) == ([], usage)
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["length"]


def test_a_file_may_be_bare_base64(client, expected):
    parts = [
        {"type": "file", "file": {"file_data": base64.encodebytes(PDF).decode()}},
        {"type": "text", "text": "Who?"},
    ]
    completion = complete(client, messages=[{"role": "user", "content": parts}])
    assert completion.choices[0].message.content == expected(PDF, "Who?").text


def test_earlier_turns_are_part_of_the_prompt(p, client, expected):
    first = complete(client).choices[0].message
    turns = [user("Who?", PAGES[0]), assistant(first.content), user("When?")]
    inputs = p.apply_chat_template(
        turns, tokenize=True, return_dict=True, add_generation_prompt=True, return_tensors="pt"
    )
    (text,) = p.decode_answers(lively_stub(p).generate(**inputs, max_new_tokens=NEW_TOKENS), inputs)
    for earlier in first, first.model_dump():
        completion = complete(client, messages=[http.first_message("Who?", PNG), earlier, turns[2]])
        assert completion.choices[0].message.content == text != expected(PNG, "When?").text
        assert completion.usage.prompt_tokens == inputs.input_ids.shape[1]


@pytest.mark.parametrize(
    ("parameters", "text", "reason"),
    [
        ({}, SAID, "stop"),
        ({"stop": "☕ an"}, "€9.50 ", "stop"),
        ({"stop": ["\n\nless", "or"]}, "€9.50 ☕ and\n\nm", "stop"),
        ({"stop": "€"}, "", "stop"),
        ({"max_tokens": 4}, "€9", "length"),
        ({"max_completion_tokens": 2}, "\ufffd", "length"),
    ],
)
def test_stops_and_limits_end_a_stream_where_they_end_the_whole(talker, parameters, text, reason):
    (choice,) = complete(talker, **parameters).choices
    assert (choice.message.content, choice.finish_reason) == (text, reason)
    chunks = list(complete(talker, stream=True, **parameters))
    assert (streamed_text(chunks), chunks[-1].choices[0].finish_reason) == (text, reason)


def test_the_clients_own_helper_puts_a_stream_together(talker):
    with talker.chat.completions.stream(model="divedoc", messages=[http.first_message("Who?", PNG)]) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.role, message.content) == ("assistant", SAID)


def test_text_is_sent_while_the_model_works(p):
    model = saying(p, "Paid")
    with served(p, model) as port, client_of(port) as client, Brake(model, step=1) as brake:
        chunks = complete(client, stream=True)
        assert next(chunks).choices[0].delta.content == "P"
        brake.release()
        assert streamed_text(chunks) == "aid"


def test_a_models_own_end_token_is_not_streamed(p):
    model = saying(p, "Paid!")
    model.generation_config.eos_token_id = p.tokenizer("!", add_special_tokens=False).input_ids
    with served(p, model) as port, client_of(port) as client:
        assert streamed_text(complete(client, stream=True)) == "Paid"


def test_a_long_page_streams_only_the_answer_of_its_best_part(p, expected):
    answer = expected(LONG_PNG, "Who?")
    assert len({candidate.text for candidate in answer.candidates}) > 1
    with served(p, lively_stub(p)) as port, client_of(port) as client:
        *chunks, last = complete(client, LONG_PNG, stream=True, stream_options={"include_usage": True}, logprobs=True)
    logprobs = [token.logprob for token in chunks[-1].choices[0].logprobs.content]
    assert math.exp(sum(logprobs) / len(logprobs)) == pytest.approx(answer.confidence, rel=1e-4)
    assert streamed_text(chunks) == answer.text
    assert last.usage.prompt_tokens == len(answer.candidates) * len(p(PNG, "Who?").input_ids[0])


def test_a_model_that_searches_beams_can_be_streamed(p, expected):
    model = lively_stub(p)
    model.generation_config.num_beams = 2
    with served(p, model) as port, client_of(port) as client:
        assert streamed_text(complete(client, stream=True)) == expected(PNG, "Who?", num_beams=2).text


def test_sampling_follows_its_parameters(client, expected):
    def text(**parameters):
        return complete(client, **parameters).choices[0].message.content

    greedy = expected(PNG, "Who?").text
    assert text(temperature=0) == text(temperature=1e-30) == text(temperature=2, top_p=0) == greedy
    assert text(temperature=2, seed=1) == text(temperature=2, seed=1) != text(temperature=2, seed=2) != greedy
    after_the_same_seed = [(text(temperature=2, seed=1), text(temperature=2))[1] for _ in range(2)]
    assert len(set(after_the_same_seed)) == 2


def test_logprobs_give_the_confidence(talker):
    (choice,) = complete(talker, logprobs=True).choices
    tokens = choice.logprobs.content
    assert b"".join(bytes(token.bytes) for token in tokens[:-1]).decode() == SAID
    assert math.exp(sum(token.logprob for token in tokens) / len(tokens)) == pytest.approx(choice.confidence, rel=1e-4)


def test_values_that_change_nothing_are_taken(client, expected):
    neutral = {"n": 1, "presence_penalty": 0, "frequency_penalty": 0.0, "stop": None, "tools": [], "store": False}
    completion = complete(client, response_format={"type": "text"}, **neutral)
    assert completion.choices[0].message.content == expected(PNG, "Who?").text


@pytest.mark.parametrize(
    "parameter",
    [
        {"n": 2},
        {"presence_penalty": 0.5},
        {"logit_bias": {"5": 1}},
        {"top_logprobs": 2},
        {"response_format": {"type": "json_object"}},
        {"tools": [{"type": "function", "function": {"name": "look_up"}}]},
        {"reasoning_effort": "low"},
        {"temperature": 3},
        {"max_tokens": 0},
        {"max_tokens": "5"},
        {"stop": ""},
        {"stop": ["\ud800"]},
        {"seed": 2**64},
    ],
    ids=ascii,
)
def test_what_cannot_be_honoured_is_refused_by_name(port, parameter):
    error = error_of(http.send(port, http.chat("Who?", PNG, **parameter)), 400)
    (name,) = parameter
    is_json = "\\ud800" not in json.dumps(parameter)
    assert error["message"].startswith(name if is_json else "the request") and error["type"] == "invalid_request_error"


def conversation(*messages):
    return http.chat("", messages=messages)


def with_part(part):
    return conversation({"role": "user", "content": [part]})


FIRST = http.first_message("Who?", PNG)
BAD = {
    "Invalid JSON": http.Request("POST", http.CHAT, b'{"messages": ', http.JSON),
    "recursion": http.Request("POST", http.CHAT, b"[" * 10_000, http.JSON),
    "messages is missing": http.Request("POST", http.CHAT, b"{}", http.JSON),
    "has no messages": conversation(),
    "has no page": http.chat("Who?"),
    "has a system message": conversation({"role": "system", "content": "Be brief."}, FIRST),
    "ends with an answer": conversation(FIRST, assistant("Me")),
    "has a page in message 2": conversation(FIRST, assistant("Me"), FIRST),
    "name is not supported": conversation(FIRST | {"name": "me"}),
    "'input_audio'": with_part({"type": "input_audio", "input_audio": {}}),
    "detail is not valid": with_part({"type": "image_url", "image_url": {"url": "data:,", "detail": "low"}}),
    "file_id is not supported": with_part({"type": "file", "file": {"file_id": "file-1", "file_data": ""}}),
    "file_data is not base64": with_part({"type": "file", "file": {"file_data": "scan.pdf"}}),
    "url is not base64": http.chat("Who?", "data:image/png,%89PNG"),
    "over 8,000 characters": http.chat("Who?", "http://127.0.0.1:0/" + "a" * 8000),
    "100,001 characters": http.chat("?" * 100_001, PNG),
    "scan.pdf ": http.chat("Who?", PDF[:200]),
    "the data URL ": http.chat("Who?", CUT_PNG, stream=True),
    "different values": http.chat("Who?", PNG, max_tokens=1, max_completion_tokens=2),
    "over the server's limit of 6": http.chat("Who?", PNG, max_tokens=7),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_conversation_is_named(port, message):
    assert message in error_of(http.send(port, BAD[message]), 400)["message"]
