"""Reading from the Hub."""

import pytest
from loopback_hub import TOKEN

from divedoc.hub.repo import Repo, hub_step


def test_all_files_come_from_one_commit(hub):
    remote = hub.add("org/name", {"a.txt": b"first", "b.txt": b"first"})
    repo, first = Repo("org/name"), remote.head
    assert repo.read("a.txt") == b"first"
    remote.commit({"a.txt": b"second", "b.txt": b"second", "c.txt": b"second"})
    assert (repo.read("b.txt"), repo.find("c.txt"), str(repo)) == (b"first", None, f"org/name@{first}")


def test_an_error_never_shows_the_token(hub):
    with pytest.raises(OSError, match=r"could not push \(Bearer \*\*\* was refused\)"), hub_step("push"):
        raise RuntimeError(f"Bearer {TOKEN} was refused")
