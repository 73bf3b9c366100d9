"""Paths and URLs that a stranger may have chosen. Only loopback is reached; other addresses meet a stubbed resolver."""

import base64
import gzip
import os
import pickle
import socket
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import numpy as np
import pytest
import trustme
from helpers import assert_same, assistant, draw_page, pixels, saved, tiny, user

from divedoc import DIVEdocProcessor
from divedoc.sources import download

PAGE = draw_page()
PNG = saved(PAGE, "PNG")
LOCAL = {"allowed_hosts": ["127.0.0.1"]}


def chat(processor, part, **options):
    messages = [{"role": "user", "content": [part, {"type": "text", "text": "q"}]}]
    return processor.apply_chat_template(messages, tokenize=True, return_dict=True, **options)


@pytest.mark.parametrize(
    "part",
    [
        lambda path: {"image_url": path},
        lambda path: {"type": "image_url", "image_url": {"url": path}},
        *(lambda path, key=key: {"type": "image", key: path} for key in ("image", "path", "url")),
        lambda path: {"type": "image", "image": {"path": path}},
        lambda path: {"type": "image", "image": {"bytes": path}},
    ],
)
def test_a_message_reads_a_path_only_under_the_root(p, part, tmp_path):
    (tmp_path / "public").mkdir()
    for name in "secret.png", "public/a.png":
        PAGE.save(tmp_path / name)
    secret = str(tmp_path / "secret.png")
    with pytest.raises(ValueError, match=r"row 0 names the file .* there is no image_root"):
        chat(p, part(secret))
    with pytest.raises(ValueError, match="there is no image_root"):
        p.collator()([[{"role": "user", "content": [part(secret)]}, assistant("a")]])
    (tmp_path / "public/link.png").symlink_to(secret)
    for path in secret, "../secret.png", "link.png":
        with pytest.raises(ValueError, match="outside image_root"):
            chat(p, part(path), image_root=tmp_path / "public")
    assert_same(chat(p, part("a.png"), image_root=tmp_path / "public"), p(PAGE, "q"))
    for root in None, tmp_path / "public":
        assert_same(chat(p, part(tmp_path / "secret.png"), image_root=root), p(PAGE, "q"))
    assert p.apply_chat_template([user("q", secret)]) == "<image><bos>q\n"


def test_the_processor_s_own_access_is_pickled_and_never_saved(p, site, tmp_path):
    PAGE.save(tmp_path / "a.png")
    p.save_pretrained(tmp_path / "repo")
    processor = DIVEdocProcessor.from_pretrained(tmp_path / "repo", image_root=tmp_path, **LOCAL)
    for source in "a.png", f"{site.url}/a":
        assert_same(chat(pickle.loads(pickle.dumps(processor)), {"image": source}), p(PAGE, "q"))
        assert processor.load_pages(source)[0].tobytes() == PAGE.tobytes()
    assert processor.files() == tiny().files()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_only_regular_files_are_read(p, tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    with pytest.raises(ValueError, match=r"pipe\.png cannot be opened, since it is not a regular file"):
        chat(p, {"image": "pipe.png"}, image_root=tmp_path)
    with pytest.raises(ValueError, match="not a usable path"):
        chat(p, {"image": "a\0"}, image_root=tmp_path)


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        name, _, query = self.path[1:].partition("?")
        self.server.logins.append(self.headers["Authorization"])
        body = {"large": bytes(2**21), "gzip": gzip.compress(PNG), "bomb": gzip.compress(bytes(2**21))}.get(name, PNG)
        headers = {
            "announced": {"Content-Length": 10**12},
            "short": {"Content-Length": len(PNG) + 1},
            "gzip": {"Content-Encoding": "gzip"},
            "bomb": {"Content-Encoding": "gzip"},
            "to": {"Location": unquote(query), "Content-Length": 10**12},
            "loop": {"Location": "/loop"},
        }.get(name, {})
        self.send_response(404 if name == "gone" else 302 if "Location" in headers else 200)
        for header, value in headers.items():
            self.send_header(header, value)
        try:
            for _ in range(100 if name == "slow-headers" else 0):
                self.flush_headers()
                self.wfile.write(b"X")
                time.sleep(0.05)
            self.end_headers()
            for _ in range(100 if name == "slow" else 0):
                self.wfile.write(b"x")
                time.sleep(0.05)
            self.wfile.write(body)
        except ConnectionError:
            pass

    def log_message(self, *arguments):
        pass


class Proxy(Site):
    """It answers plain requests itself, and ends a tunnel in its own TLS, so it connects to nothing."""

    def do_GET(self):
        self.server.requests.append(self.requestline)
        super().do_GET()

    def do_CONNECT(self):
        self.server.requests.append(self.requestline)
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection.dup(), server_side=True) as tunnel:
            Proxy(tunnel, self.client_address, self.server)


@contextmanager
def serving(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url, server.logins, server.requests = f"http://127.0.0.1:{server.server_port}", [], []
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def no_proxy_of_the_machine(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def site():
    with serving(Site) as server:
        yield server


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context for the name pages.test, from an authority that this process trusts."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("pages.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    return context


@pytest.fixture
def on_loopback(monkeypatch):
    """Every name resolves to loopback, which passes for a public address."""
    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _host, *rest, **options: look_up("127.0.0.1", *rest, **options))
    monkeypatch.setattr(download, "is_public", lambda _address: True)


@pytest.mark.parametrize("allowed_hosts", [[], ["pages.test", "other.test"]], ids=["public", "allowed"])
def test_https_checks_the_certificate_against_the_name(p, tls, on_loopback, allowed_hosts, monkeypatch):
    with serving(Site, tls) as site:
        url = f"https://pages.test:{site.server_port}/a"
        np.testing.assert_array_equal(pixels(p, url, allowed_hosts=allowed_hosts), pixels(p, PAGE))
        with pytest.raises(ValueError, match=r"could not be fetched .*Hostname mismatch"):
            p(url.replace("pages", "other"), allowed_hosts=allowed_hosts)
        monkeypatch.delenv("SSL_CERT_FILE")
        with pytest.raises(ValueError, match=r"could not be fetched .*certificate verify failed"):
            p(url, allowed_hosts=allowed_hosts)
    assert len(site.logins) == 1


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_serves_only_allowed_hosts(p, tls, on_loopback, scheme, monkeypatch):
    with serving(Proxy) as proxy, serving(Site, tls if scheme == "https" else None) as site:
        proxy.tls, place = tls, f"pages.test:{site.server_port}"
        monkeypatch.setenv(f"{scheme}_proxy", proxy.url)
        expected = pixels(p, f"{scheme}://{place}/a")
        assert len(site.logins) == 1 and not proxy.requests
        np.testing.assert_array_equal(pixels(p, f"{scheme}://{place}/a", allowed_hosts=[place]), expected)
        requests = [line.rpartition(" ")[0] for line in proxy.requests]
        assert requests == {"http": [f"GET http://{place}/a"], "https": [f"CONNECT {place}", "GET /a"]}[scheme]
        assert len(site.logins) == 1
        monkeypatch.setenv("no_proxy", "pages.test")
        p(f"{scheme}://{place}/a", allowed_hosts=[place])
        assert len(site.logins) == 2


@pytest.mark.parametrize("name", ["scan.png", "März scan.png", "gzip", "to?/scan.png"])
def test_a_url(p, site, name):
    np.testing.assert_array_equal(pixels(p, f"{site.url}/{name}", **LOCAL), pixels(p, PAGE))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone", "404"),
        ("announced", "limit of 1 MiB"),
        ("large", "limit of 1 MiB"),
        ("bomb", "limit of 1 MiB"),
        ("slow", "timed out after 0.5 s"),
        ("slow-headers", "timed out after 0.5 s"),
        ("short", "cut short"),
        ("loop", "more than 10 times"),
    ],
)
def test_a_url_that_fails(p, site, name, cause, monkeypatch):
    monkeypatch.setattr(download, "MAX_DOWNLOAD_BYTES", 2**20)
    monkeypatch.setattr(download, "DOWNLOAD_SECONDS", 0.5 if "slow" in name else 30)
    with pytest.raises(ValueError, match=rf"row 0: {site.url}/{name} could not be fetched \(.*{cause}") as caught:
        p(f"{site.url}/{name}?signature=secret", **LOCAL)
    assert "secret" not in str(caught.value)


def test_every_hop_is_checked(p, site):
    with pytest.raises(ValueError, match=r"127\.0\.0\.1 is not at a public address; .*allowed_hosts"):
        p(f"{site.url}/a")
    assert not site.logins
    with pytest.raises(ValueError, match="localhost is not at a public address"):
        p(f"{site.url}/to?http://localhost:{site.server_port}/a", **LOCAL)
    with pytest.raises(ValueError, match="neither http nor https"):
        p(f"{site.url}/to?file:///a.png", **LOCAL)
    assert len(site.logins) == 2


def test_credentials_go_to_their_own_host_and_not_to_the_resolver(p, site, monkeypatch):
    asked, look_up = [], socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest: asked.append(host) or look_up("127.0.0.1", *rest))
    port = site.server_port
    p(f"http://me:p%40ss@one.test:{port}/to?http://two.test:{port}/a", allowed_hosts=["ONE.test", f"two.test:{port}"])
    assert asked == ["one.test", "two.test"]
    assert site.logins == [f"Basic {base64.b64encode(b'me:p@ss').decode()}", None]


@pytest.fixture
def resolver(monkeypatch):
    """Answers with the addresses in the list, and records where a connection would have gone. No socket is made."""
    answers, dialled = [], []

    def dial(address, *_):
        dialled.append(address)
        raise ConnectionRefusedError("stubbed")

    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", (ip, 0)) for ip in answers.pop(0)])
    monkeypatch.setattr(socket, "create_connection", dial)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a socket was used"))
    return answers, dialled


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.9", "10.0.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1", "0.0.0.0", "224.0.0.1", "::1", "fd00::1",
        "fe80::1", "fec0::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::",
    ],
)  # fmt: skip
def test_an_address_that_is_not_public(p, resolver, address):
    answers, dialled = resolver
    answers.append(["93.184.216.34", address])
    with pytest.raises(ValueError, match="not at a public address"):
        p("http://pages.test/a.png")
    assert not dialled


@pytest.mark.parametrize(("scheme", "port"), [("http", 80), ("https", 443)])
def test_the_address_that_was_checked_is_the_one_dialled(p, resolver, scheme, port):
    answers, dialled = resolver
    answers += [["93.184.216.34"], ["10.0.0.1"]]
    with pytest.raises(ValueError, match="stubbed") as caught:
        p(f"{scheme}://me:secret@pages.test/a.png")
    assert dialled == [("93.184.216.34", port)] and "secret" not in str(caught.value)
