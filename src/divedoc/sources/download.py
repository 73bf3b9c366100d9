"""Fetch a URL that a stranger may have chosen: only from public addresses, and within one size and one time limit."""

import base64
import gzip
import io
import ipaddress
import re
import socket
import string
import threading
import zlib
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, InvalidURL
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urljoin, urlsplit
from urllib.request import AbstractHTTPHandler, OpenerDirector, ProxyHandler, Request, urlopen

from ..base.errors import BadValue, InputError
from ..base.limits import DOWNLOAD_SECONDS, MAX_DOWNLOAD_BYTES

MAX_REDIRECTS = 10
MAX_ESCAPES = 1_000_000  # in a data URL, where each becomes an object of its own while it is decoded
REDIRECTS = (301, 302, 303, 307, 308)
PORTS = {"http": 80, "https": 443}
# IPv6 ranges whose last 32 bits are the IPv4 address that is reached: compatible, mapped, translated and NAT64.
IPV4_CARRIERS = tuple(map(ipaddress.ip_network, ("::/96", "::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96")))


def download(url: str, allowed_hosts: Collection[str]) -> bytes:
    try:
        if url[:5].lower() != "data:":
            return Transfer(allowed_hosts).run(url)
        if url.count("%") > MAX_ESCAPES:
            raise BadValue(f"is over the limit of {MAX_ESCAPES:,} percent escapes; encode its content in base64")
        _check_size(len(url) // 3)  # A byte takes three characters at the most, as in %20.
        with urlopen(url) as response:
            content = response.read()
        _check_size(len(content))
    except InputError:
        raise
    except (OSError, HTTPException, ValueError, EOFError, zlib.error) as error:
        cause = "the address is malformed" if isinstance(error, InvalidURL) else error  # It may quote a password.
        raise BadValue(f"could not be fetched ({cause}); check the address, or download it and pass the file") from None
    return content


def is_public(address: str) -> bool:
    """
    >>> is_public("93.184.216.34"), is_public("10.0.0.1"), is_public("::ffff:10.0.0.1")
    (True, False, False)
    """
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        if any(ip in network for network in IPV4_CARRIERS):
            ip = ipaddress.IPv4Address(ip.packed[-4:])
        elif ip.is_site_local or ip.is_reserved:
            return False
        else:
            ip = ip.sixtofour or ip
    return ip.is_global and not ip.is_multicast


class Connection(HTTPConnection):
    """Connects to the addresses that were checked, since a second look-up could give others."""

    addresses: Sequence[str] = ()  # none for an allowed host

    def connect(self) -> None:
        if not self.addresses:
            return super().connect()
        for address in self.addresses[:-1]:
            with suppress(OSError):
                self.sock = socket.create_connection((address, self.port), DOWNLOAD_SECONDS / len(self.addresses))
                return self.sock.settimeout(DOWNLOAD_SECONDS)
        self.sock = socket.create_connection((self.addresses[-1], self.port), DOWNLOAD_SECONDS)
        return None


class SecureConnection(HTTPSConnection, Connection):
    """The same with TLS, whose certificate is checked against the host's name."""


class Transfer(AbstractHTTPHandler):
    """One download with its redirects. It runs on a thread of its own, since no socket time-out covers a look-up."""

    def __init__(self, allowed_hosts: Collection[str]) -> None:
        super().__init__()
        self.allowed_hosts, self.abandoned = allowed_hosts, False
        self.addresses: Sequence[str] = ()
        self.connection: Connection | None = None

    def run(self, url: str) -> bytes:
        result: Future[bytes] = Future()

        def work() -> None:
            try:
                result.set_result(self._follow(url))
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        try:
            if not wait([result], DOWNLOAD_SECONDS).done:
                raise TimeoutError(f"timed out after {DOWNLOAD_SECONDS:g} s")
            return result.result()
        finally:
            self.abandoned = True
            if self.connection and (open_socket := self.connection.sock):
                with suppress(OSError):
                    open_socket.shutdown(socket.SHUT_RDWR)

    def http_open(self, request: Request) -> HTTPResponse:
        def connection(host: str, **options: Any) -> Connection:
            self.connection = (SecureConnection if request.type == "https" else Connection)(host, **options)
            self.connection.addresses = self.addresses
            return self.connection

        self._check_not_abandoned()
        return self.do_open(connection, self.do_request_(request))

    https_open = http_open

    def _follow(self, url: str) -> bytes:
        for _ in range(MAX_REDIRECTS + 1):
            with self._request(url) as response:
                if response.status in REDIRECTS and "Location" in response.headers:
                    # Its body is never read. Credentials go along only where the location is relative.
                    url = urljoin(url, quote(response.headers["Location"], string.punctuation, "latin-1"))
                elif response.status != 200:
                    raise ValueError(f"HTTP {response.status}")
                else:
                    return self._read(response)
        raise ValueError(f"it redirects more than {MAX_REDIRECTS} times")

    def _request(self, url: str) -> HTTPResponse:
        parts, host, port = _split(url)
        bracketed = f"[{host}]" if ":" in host else host
        opener = OpenerDirector()
        opener.add_handler(self)
        if {host, f"{bracketed}:{port}"}.isdisjoint(self.allowed_hosts):
            self.addresses = _public_addresses(host, port)
        else:
            self.addresses = ()
            opener.add_handler(ProxyHandler())  # A proxy would look up a checked name again.
        headers = {"User-Agent": "divedoc"}
        if parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        address = parts._replace(netloc=bracketed + (f":{port}" if parts.port else ""), fragment="").geturl()
        # Addresses are pasted as browsers show them, with spaces and accents.
        return opener.open(Request(quote(address, string.punctuation), headers=headers), timeout=DOWNLOAD_SECONDS)

    def _read(self, response: HTTPResponse) -> bytes:
        announced = int(response.headers.get("Content-Length", 0))
        _check_size(announced)
        content = self._within_limits(response.read1)
        if len(content) < announced:
            raise ValueError("the download was cut short")
        encoding = response.headers.get("Content-Encoding", "").lower()
        if encoding in ("gzip", "x-gzip"):
            return self._within_limits(gzip.GzipFile(fileobj=io.BytesIO(content)).read)
        if encoding in ("br", "compress", "deflate", "zstd"):
            raise ValueError(f"the server sent it in the {encoding} encoding, which was not asked for")
        return content

    def _within_limits(self, read: Callable[[int], bytes]) -> bytes:
        content = io.BytesIO()
        while chunk := read(2**20):
            content.write(chunk)
            _check_size(content.tell())
            self._check_not_abandoned()
        return content.getvalue()

    def _check_not_abandoned(self) -> None:
        if self.abandoned:
            raise TimeoutError


def _split(url: str) -> tuple[SplitResult, str, int]:
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port or PORTS.get(parts.scheme)
    except ValueError:  # Its message may quote a password.
        raise InvalidURL from None
    if parts.scheme not in PORTS:
        raise ValueError("it redirects to an address that is neither http nor https")
    if not port or not re.fullmatch(r"[\w.:-]+", host):
        raise InvalidURL
    return parts, host, port


def _public_addresses(host: str, port: int) -> list[str]:
    addresses = [str(entry[4][0]) for entry in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    if not addresses or not all(map(is_public, addresses)):
        raise BadValue(
            f"was not fetched, since {host} is not at a public address; if you trust it, add it to allowed_hosts"
        )
    return addresses


def _check_size(size: int) -> None:
    if size > MAX_DOWNLOAD_BYTES:
        raise ValueError(f"it is over the limit of {MAX_DOWNLOAD_BYTES // 2**20} MiB")
