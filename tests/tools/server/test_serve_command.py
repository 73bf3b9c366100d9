import os
import signal
import socket
import subprocess
import sys

import pytest
from helpers import command
from serving import PNG, TIFF, http, sent

from divedoc.tools.cli import serve_command
from divedoc.tools.server import run


@pytest.fixture
def no_listening(monkeypatch):
    def listen(host, port):
        raise OSError(f"would listen on {host}")

    monkeypatch.setattr(run, "listen", listen)
    monkeypatch.delenv("DIVEDOC_API_KEY", raising=False)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.site.test"])
def test_another_address_needs_a_key(no_listening, monkeypatch, host):
    assert "needs an API key" in command("serve", "--host", host)
    assert "needs an API key" in command("serve", "--host", host, "--api-key", "")
    monkeypatch.setenv("DIVEDOC_API_KEY", "s3cret")
    assert "would listen on" in command("serve", "--host", host)


def test_the_default_is_loopback(no_listening):
    assert command("serve") == "divedoc: would listen on 127.0.0.1"


def test_a_missing_extra_names_its_install_command(no_listening, monkeypatch):
    monkeypatch.setattr(serve_command, "find_spec", lambda name: name != "uvicorn")
    assert "pip install '.[serve]'" in command("serve")


def test_a_port_in_use_shows_before_the_model_is_loaded(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in command("serve", "--model", tmp_path / "absent", "--port", taken.getsockname()[1])


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM")
def test_the_command_serves_and_finishes_its_requests_on_sigterm(toy, expected):
    options = "--model", toy, "--port", "0", "--max-new-tokens", "40", "--max-pages", "4", "--api-key", "s3cret"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": os.environ | {"PYTHONPATH": ""}}
    with subprocess.Popen([sys.executable, "-m", "divedoc", "serve", *options], **pipes) as process:
        try:
            port = int(process.stdout.readline().removeprefix("Serving at http://127.0.0.1:"))
            assert http.send(port, http.ask(PNG, "Who?")).status == 401
            key = {"Authorization": "Bearer s3cret"}
            assert http.send(port, http.chat("Who?", TIFF, PNG).with_headers(**key)).status == 413
            with sent(port, http.ask(TIFF, "Who?", stream=1).with_headers(**key)) as connection:
                response = connection.getresponse()  # The headers come when the model begins.
                process.send_signal(signal.SIGTERM)
                *_, reply = http.Received(response.status, response.headers, response.read()).events()
            _, log = process.communicate(timeout=60)
        finally:
            process.kill()
    assert reply["answer"] == expected(TIFF, "Who?", max_new_tokens=40).text and process.returncode == 0
    assert "in float32, with the embedded vocabulary" in log and "Traceback" not in log and "s3cret" not in log
    assert "Finished server process" in log.splitlines()[-1]
