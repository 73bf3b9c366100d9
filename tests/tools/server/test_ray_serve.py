import os
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from helpers import ROOT
from serving import NEW_TOKENS, PDF, PNG, error_of, http


@pytest.mark.slow
def test_replicas_on_ray_serve_answer_as_one_server_does(toy, expected, tmp_path):
    pytest.importorskip("ray.serve", exc_type=ImportError)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = "--model", toy, "--port", port, "--cpus", 0.5, "--max-new-tokens", NEW_TOKENS
    program = [sys.executable, ROOT / "examples/ray_serve.py", *map(str, options)]
    # Without this file Ray asks the cloud providers' metadata addresses where it runs, even with reporting off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job and its children ignore it.
    with tempfile.TemporaryDirectory() as short_path:  # for Ray's sockets
        environment = os.environ | {
            "HOME": str(tmp_path),
            "RAY_ADDRESS": "local",
            "RAY_TMPDIR": short_path,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system, this binds Ray to loopback.
        }
        with subprocess.Popen(program, env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert any(line.startswith("Serving at") for line in process.stdout)
                check_routes(partial(http.send, port), expected)
            finally:
                process.send_signal(signal.SIGINT)
                process.communicate(timeout=120)
    assert process.returncode == 0


def check_routes(send, expected):
    questions = [f"Line {number}?" for number in range(8)]
    with ThreadPoolExecutor(4) as clients:
        replies = list(clients.map(send, [http.ask(PDF, question) for question in questions]))
    assert [reply.json()["answer"] for reply in replies] == [expected(PDF, question).text for question in questions]
    deltas = [event["choices"][0]["delta"] for event in send(http.chat("Who?", PNG, stream=True)).events()]
    assert "".join(delta.get("content", "") for delta in deltas) == expected(PNG, "Who?").text
    assert b"<title>DIVE-Doc" in send(http.Request("GET", "/")).body
    error_of(send(http.ask(b"", "Who?")), 400)
    error_of(send(http.ask(PNG, "Who?").with_headers(Origin="https://site.test")), 403)
