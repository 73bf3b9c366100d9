"""Who may use a server, and how much one request may cost."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...base.limits import MAX_ROW_PAGES


@dataclass(frozen=True)
class ServerSettings:
    api_key: str | None = field(default=None, repr=False)
    max_body_mib: int = 64
    max_pages: int = MAX_ROW_PAGES
    max_new_tokens: int | None = None  # By default the model's own limit, as in `answer`.
    max_queue: int = 32  # requests that wait, beside the one that the model works on
    transfer_seconds: float = 120  # for a client to send its body, or to take a piece of the reply
    allowed_hosts: Sequence[str] = ()
    codec: Path | None = None

    @property
    def max_body_bytes(self) -> int:
        return self.max_body_mib * 2**20

    def check_host(self, host: str) -> None:
        """Refuse to listen where other machines could connect, unless they need a key."""
        if not self.api_key and not is_loopback(host):
            raise ValueError(
                f"other machines could reach the host {host!r}, so it needs an API key; "
                "set DIVEDOC_API_KEY or pass --api-key, or listen on 127.0.0.1"
            )


def is_loopback(host: str) -> bool:
    """No name is looked up, since whoever owns a name can point it at this machine.

    >>> is_loopback("localhost"), is_loopback("::1"), is_loopback("0.0.0.0"), is_loopback("127.0.0.1.example.com")
    (True, True, False, False)
    """
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
