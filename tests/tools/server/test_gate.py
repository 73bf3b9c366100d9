"""Who may ask, what they can reach, and the limits."""

import itertools
import socket
import threading
from contextlib import ExitStack
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from helpers import lively_stub, tiny
from serving import LONG_PNG, PDF, PNG, TIFF, Brake, error_of, http, sent, served, wait_until
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from divedoc.sources import download
from divedoc.tools.server.gate import Gate
from divedoc.tools.server.settings import ServerSettings

ASK = http.ask(PNG, "Who?")
HEALTH = http.Request("GET", "/health")
UNREADABLE = http.ask(None, None)  # It never reaches the model, so it shows whether the queue has room.


def test_a_key_guards_all_but_the_web_page_and_health(p):
    with served(p, lively_stub(p), api_key="s3cret") as port:
        for request in ASK, http.chat("Who?", PNG), http.Request("GET", "/v1/models"):
            for wrong in "", "Bearer ", "Bearer s3cre", "Bearer s3crét", "Basic s3cret":
                received = http.send(port, request.with_headers(Authorization=wrong))
                assert error_of(received, 401)["code"] == "invalid_api_key" and b"s3cret" not in received.body
            assert http.send(port, request.with_headers(Authorization="Bearer s3cret", Host="docs.test")).status == 200
        assert http.send(port, HEALTH).status == http.send(port, http.Request("GET", "/")).status == 200


@pytest.mark.parametrize("host", ["site.test", "localhost.site.test:8000", "127.0.0.1.site.test", "0.0.0.0:8000", ""])
def test_without_a_key_a_name_that_points_at_loopback_is_refused(port, host):
    for request in ASK, HEALTH:
        assert error_of(http.send(port, request.with_headers(Host=host)), 403)["code"] == "foreign_host"


@pytest.mark.parametrize("origin", ["https://site.test", "null", "http://127.0.0.1:1"])
def test_without_a_key_another_site_is_refused(port, origin):
    assert error_of(http.send(port, ASK.with_headers(Origin=origin)), 403)["code"] == "foreign_origin"


@pytest.mark.parametrize("host", ["localhost:9000", "[::1]:8000", "[::1]", "127.0.0.1"])
def test_the_servers_own_page_may_ask(port, host):
    assert http.send(port, ASK.with_headers(Host=host, Origin=f"http://{host}")).status == 200


def test_unknown_paths_and_methods_have_the_same_shape(port):
    error_of(http.send(port, http.Request("GET", "/../pyproject.toml")), 404)
    received = http.send(port, http.Request("GET", "/ask"))
    assert error_of(received, 405) and received.headers["Allow"] == "POST"


def test_a_client_reads_no_file(p, tmp_path, monkeypatch):
    (tmp_path / "own.png").write_bytes(PNG)
    monkeypatch.setattr(p, "image_root", tmp_path)
    with served(p, lively_stub(p)) as port:
        for name in "own.png", str(tmp_path / "own.png"), (tmp_path / "own.png").as_uri():
            assert "reads no files" in error_of(http.send(port, http.chat("Who?", name)), 400)["message"]
        for part in (
            {"type": "image", "path": "own.png"},
            {"type": "image_url", "image_url": {"url": {"path": "own.png"}}},
        ):
            error_of(http.send(port, http.chat("", messages=[{"role": "user", "content": [part]}])), 400)


def test_a_client_reaches_no_private_address(port, monkeypatch):
    class NoNetwork:
        SOCK_STREAM = socket.SOCK_STREAM

        def getaddrinfo(self, host, port, **options):
            return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("10.0.0.7", port))]

    monkeypatch.setattr(download, "socket", NoNetwork())  # It has no way to open a connection.
    error = error_of(http.send(port, http.chat("Who?", "http://files.test/page.png")), 400)
    assert "not at a public address" in error["message"]


def test_an_allowed_host_is_fetched_within_the_limit_on_the_body(p, expected, tmp_path):
    (tmp_path / "page.png").write_bytes(PNG + bytes(600_000))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as files:
        threading.Thread(target=files.serve_forever, args=(0.01,), daemon=True).start()
        host = f"127.0.0.1:{files.server_port}"
        with served(p, lively_stub(p), allowed_hosts=[host], max_body_mib=1) as port:
            once, twice = (http.send(port, http.chat("Who?", *[f"http://{host}/page.png"] * n)) for n in (1, 2))
        files.shutdown()
    assert once.json()["choices"][0]["message"]["content"] == expected(PNG, "Who?").text
    assert "files are over" in error_of(twice, 413)["message"]


def test_a_large_body_is_refused_before_it_is_sent(port):
    announced = ASK._replace(body=None).with_headers(**{"Content-Length": str(2**20 + 1)})
    assert "limit of 1 MiB" in error_of(http.send(port, announced), 413)["message"]
    error_of(http.send(port, ASK._replace(body=iter([bytes(2**19)] * 3))), 413)  # in chunks, with no length
    error_of(http.send(port, http.Request("POST", http.CHAT, b"[" + b"[]," * 30_000)), 413)


def test_too_many_pages_are_refused(port):
    for request in http.chat("Who?", PDF, PNG), http.chat("Who?", *[PNG] * 5), http.ask(TIFF, "Who?", pages="0-3,0"):
        assert error_of(http.send(port, request), 413)["code"] == "too_many_pages"
    assert "cut into parts" in error_of(http.send(port, http.ask(LONG_PNG, "Who?")), 413)["message"]


def test_an_upload_that_stalls_gives_up_its_place(p):
    with served(p, lively_stub(p), transfer_seconds=0.05, max_queue=0) as port:
        error_of(http.send(port, ASK.with_headers(**{"Content-Length": str(len(ASK.body) + 1)})), 408)
        assert http.send(port, UNREADABLE).status == 400


def test_a_client_that_stops_reading_gives_up_its_place():
    async def endless(request):
        return StreamingResponse(itertools.repeat(bytes(2**20)))

    gate = Gate(Starlette(routes=[Route("/ask", endless, methods=["POST"])]), ServerSettings(transfer_seconds=0.2), ())
    with http.serving(gate) as port, sent(port, ASK) as connection, connection.getresponse() as unread:
        assert unread.status == 200
        wait_until(lambda: gate.admitted == 0)


def test_a_full_queue_refuses_while_health_answers(p, expected):
    model = lively_stub(p)
    with served(p, model, max_queue=1) as port, Brake(model) as brake, sent(port, ASK) as first:
        brake.wait()
        with sent(port, http.ask(PNG, "When?")) as second:
            assert http.send(port, HEALTH).json() == {"status": "ok"}
            refused = http.send(port, ASK)
            assert error_of(refused, 503)["code"] == "queue_full" and refused.headers["Retry-After"]
            brake.release()
            answers = [http.receive(connection).json()["answer"] for connection in (first, second)]
    assert answers == [expected(PNG, "Who?").text, expected(PNG, "When?").text] and len(set(answers)) == 2


@pytest.mark.parametrize(
    "request_", [http.ask(TIFF, "Who?"), http.ask(TIFF, "Who?", stream=1), http.chat("Who?", PNG, stream=True)]
)
def test_a_client_that_has_gone_costs_no_further_layer(p, request_):
    model = lively_stub(p)
    with served(p, model, max_queue=1) as port, Brake(model) as brake:
        with sent(port, request_):
            brake.wait()
            with sent(port, request_):
                http.send(port, HEALTH)
                assert http.send(port, UNREADABLE).status == 503
            wait_until(lambda: http.send(port, UNREADABLE).status == 400)
        with sent(port, http.ask(PNG, "Who?", max_new_tokens=1)) as connection:
            http.send(port, HEALTH)
            wait_until(lambda: http.send(port, UNREADABLE).status == 400)
            brake.release()
            assert http.receive(connection).status == 200
    assert (brake.steps, brake.finished_steps) == (2, 1)


def test_two_files_are_opened_at_once_and_none_for_a_client_that_has_gone():
    processor, opened, has_gone = tiny(), [], threading.Event()

    def load_pages(source, load=processor.load_pages, **options):
        opened.append(source)
        assert has_gone.wait(60)
        return load(source, **options)

    processor.load_pages = load_pages
    with served(processor, lively_stub(processor)) as port:
        with ExitStack() as clients:
            for _ in range(4):
                clients.enter_context(sent(port, http.chat("Who?", PNG, PNG)))
            wait_until(lambda: len(opened) >= 2)
        for _ in range(2):  # The server sees the closed connections before it has answered these.
            http.send(port, HEALTH)
        has_gone.set()
    assert len(opened) == 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_fault_of_the_server_is_logged_not_shown_and_passes(p, caplog, stream):
    def fail(*_):
        hook.remove()
        raise ValueError("in /srv/private")

    model = lively_stub(p)
    hook = model.get_output_embeddings().register_forward_hook(fail)
    with served(p, model) as port, sent(port, http.chat("Who?", PNG, stream=stream)) as connection:
        error = error_of(http.receive(connection), 500)
        connection.request(*ASK)
        assert http.receive(connection).status == 200
    assert error["type"] == "server_error" and "private" not in error["message"] and "private" in caplog.text
