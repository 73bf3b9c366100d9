"""Start the installed `divedoc serve` on loopback, and use its page and one route. Takes a model and an image."""

import base64
import json
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

model, image = sys.argv[1:]
program = [Path(sys.executable).with_name("divedoc"), "serve", "--model", model, "--port", "0"]
with subprocess.Popen(program, stdout=subprocess.PIPE, text=True) as server:
    try:
        address = f"http://127.0.0.1:{int(server.stdout.readline().rpartition(':')[2])}"
        fetch = build_opener(ProxyHandler({})).open
        assert b"<form" in fetch(address, timeout=60).read()
        url = f"data:image/png;base64,{base64.b64encode(Path(image).read_bytes()).decode()}"
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Total?"}]
        body = {"model": "divedoc", "max_tokens": 2, "messages": [{"role": "user", "content": content}]}
        request = Request(
            f"{address}/v1/chat/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        assert json.load(fetch(request, timeout=120))["usage"]["completion_tokens"] == 2
    finally:
        server.terminate()
print("The server answered")
