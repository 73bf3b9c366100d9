import base64
import io

import pytest
from helpers import lively_stub, saved
from PIL import Image
from serving import CUT_PNG, PAGES, PDF, PNG, TIFF, error_of, http, saying, served


@pytest.mark.parametrize("content", [PNG, TIFF, PDF, saved(PAGES[2], "WEBP")], ids=["png", "tiff", "pdf", "webp"])
def test_the_reply_is_that_of_answer(port, expected, content):
    answer = expected(content, "Größe?")
    assert http.send(port, http.ask(content, "Größe?", "März <b>.dat")).json() == {
        "question": "Größe?",
        "answer": answer.text,
        "filename": "März <b>.dat",
        "confidence": pytest.approx(answer.confidence, rel=1e-4),
        "page_index": answer.page_index,
        "is_complete": answer.is_complete,
    }


def test_picked_pages_keep_their_numbers(port, expected):
    answer = expected(PAGES[2:], "Who?", max_new_tokens=2)
    reply = http.send(port, http.ask(TIFF, "Who?", pages="2-3", max_new_tokens=2)).json()
    assert (reply["answer"], reply["page_index"]) == (answer.text, 2 + answer.page_index)


def test_a_stream_tells_the_progress_and_ends_with_the_reply(port):
    *progress, reply = http.send(port, http.ask(TIFF, "Who?", stream="true")).events()
    assert progress == [{"pages_read": count, "pages": 4} for count in range(5)]
    assert reply == http.send(port, http.ask(TIFF, "Who?")).json()


def test_a_stream_tells_of_a_damaged_page(port):
    *_, last = http.send(port, http.ask(CUT_PNG, "Who?", "cut.png", stream="true")).events()
    assert last["error"]["message"].startswith("cut.png ")


def test_the_preview_has_the_regions(p):
    with served(p, saying(p, "<loc0256><loc0256><loc0768><loc0768>")) as port:
        reply = http.send(port, http.ask(saved(Image.new("L", (3000, 2000), 255), "PNG"), "Where?", preview=1)).json()
    assert reply["is_complete"]
    picture = Image.open(io.BytesIO(base64.b64decode(reply["preview"].removeprefix("data:image/jpeg;base64,"))))
    red, green, _ = picture.getpixel((750, 251))
    assert picture.size == (1500, 1000) and red > green + 80 and min(picture.getpixel((750, 500))) > 250


def test_a_file_name_is_never_read(port, tmp_path):
    (tmp_path / "own.png").write_bytes(PNG)
    assert "is empty" in error_of(http.send(port, http.ask(b"", "Who?", str(tmp_path / "own.png"))), 400)["message"]
    as_text = http.ask(None, "Who?", file=tmp_path / "own.png")
    assert "not an upload" in error_of(http.send(port, as_text), 400)["message"]


BAD = {
    "file is missing": http.ask(None, "Who?"),
    "question is missing": http.ask(PNG, ""),
    "colour is not supported": http.ask(PNG, "Who?", colour="red"),
    "'question' is given twice": http.multipart([('name="question"', b"Who?")] * 2),
    "question is not valid": http.multipart(
        [('name="file"; filename="a"', PNG), ('name="question"; filename="b"', b"")]
    ),
    "notes.txt is ": http.ask(b"Dear all", "Who?", "notes.txt"),
    "cut.png ": http.ask(CUT_PNG, "Who?", "cut.png"),
    "no page 4": http.ask(TIFF, "Who?", pages="4"),
    "pages has '3-1'": http.ask(TIFF, "Who?", pages="3-1"),
    "max_new_tokens is not valid": http.ask(PNG, "Who?", max_new_tokens=0),
    "over the server's limit of 6": http.ask(PNG, "Who?", max_new_tokens=7),
    "leaves no room for an answer": http.ask(PNG, "Who? " * 2000),
    "100,001 characters": http.ask(PNG, "?" * 100_001),
    "the URL has parameters": http.ask(PNG, "Who?")._replace(path="/ask?pages=1"),
    "multipart": http.ask(PNG, "Who?")._replace(body=b"no form"),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_request_is_named_and_does_not_harm_the_next(port, expected, message):
    connection = http.connect(port)
    connection.request(*BAD[message])
    assert message in error_of(http.receive(connection), 400)["message"]
    connection.request(*http.ask(PNG, "Who?"))
    assert http.receive(connection).json()["answer"] == expected(PNG, "Who?").text
    connection.close()


def test_every_real_format_is_answered(p, data, expected):
    pytest.importorskip("pillow_heif")
    with served(p, lively_stub(p), max_new_tokens=1) as port:
        for path in sorted((data / "formats").iterdir()):
            password = "password" if "password" in path.name else None
            reply = http.send(port, http.ask(path.read_bytes(), "Who?", pages=0, password=password)).json()
            answer = expected(p.load_pages(path, 0, password), "Who?", max_new_tokens=1)
            assert reply["confidence"] == pytest.approx(answer.confidence, rel=1e-4), path.name


def test_a_protected_file_names_the_field_that_opens_it(data, port):
    received = http.send(port, http.ask((data / "formats/pdf_password.pdf").read_bytes(), "Who?"))
    assert "in the field `password`" in error_of(received, 400)["message"]
