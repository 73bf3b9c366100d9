"""As much of the Hub's HTTP interface as the real client needs to push and load a release, in memory."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_loopbackSecret0123456789"
FINE_GRAINED = "hf_loopbackFineGrained0123"  # valid, but without the permission to read gated repos
LFS_FROM = 10_000_000
REPO = r"(?P<name>(?:spaces/)?[^/]+/[^/]+)"
ROUTES = {
    "create": r"POST /api/repos/create",
    "validate": r"POST /api/validate-yaml",
    "preupload": rf"POST /api/models/{REPO}/preupload/(?P<revision>[^/]+)",
    "batch": rf"POST /{REPO}\.git/info/lfs/objects/batch",
    "upload": r"PUT /lfs/(?P<oid>\w+)",
    "commit": rf"POST /api/models/{REPO}/commit/(?P<revision>[^/]+)",
    "tag": rf"POST /api/models/{REPO}/tag/(?P<revision>[^/]+)",
    "refs": rf"GET /api/models/{REPO}/refs",
    "tree": rf"GET /api/models/{REPO}/tree/(?P<revision>[^/]+)(?:/(?P<path>.*))?",
    "info": rf"GET /api/models/{REPO}(?:/revision/(?P<revision>[^/]+))?",
    "resolve": rf"(?:GET|HEAD) /{REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)",
}


class Refusal(Exception):
    def __init__(self, status, code=None, **headers):
        self.reply = status, {"error": code or "refused"}, headers | ({"X-Error-Code": code} if code else {})


def is_lfs(path, size):
    return size >= LFS_FROM or path.endswith(".safetensors")


@lru_cache(256)  # Each listing asks again, and weights may be gigabytes.
def sha256(content):
    return hashlib.sha256(content).hexdigest()


def git_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    head: str = ""
    commits: dict = field(default_factory=dict)
    tags: dict = field(default_factory=dict)

    @property
    def files(self):
        return self.commits.get(self.head, {})

    def commit(self, changes, id_=None):
        """None deletes a file."""
        files = {name: content for name, content in (self.files | changes).items() if content is not None}
        self.head = id_ or git_id(
            repr((self.head, {name: sha256(content) for name, content in files.items()})).encode()
        )
        self.commits[self.head] = files
        return self.head


class Hub(ThreadingHTTPServer):
    """`before` and `after` map a step to a function that runs around it; it may raise Refusal or ConnectionError."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.lfs, self.before, self.after, self.steps = {}, {}, {}, {}, []
        self.requests = []

    def add(self, name, files, commit=None, **flags):
        self.repos[name] = Repo(**flags)
        self.repos[name].commit({".gitattributes": b"*.safetensors filter=lfs\n"} | files, commit)
        return self.repos[name]

    def answer(self, request, body, token):
        authorised = token == TOKEN
        step, match = next(((s, m) for s, route in ROUTES.items() if (m := re.fullmatch(route, request))), (None, None))
        if not match:
            raise Refusal(404)
        self.steps.append(step)
        self.requests.append(request)
        self.before.get(step, bool)()
        parts, repo, commit = match.groupdict(), None, None
        if step in ("create", "commit", "tag") and not authorised:
            raise Refusal(401)
        if "name" in parts:
            repo = self.repos.get(parts["name"])
            if repo is None or (repo.private and not authorised):
                raise Refusal(404, "RepoNotFound")
            if repo.gated and not authorised and step == "resolve":
                raise Refusal(403) if token == FINE_GRAINED else Refusal(401, "GatedRepo")
            revision = parts.get("revision") or "main"
            commit = repo.head if revision == "main" else repo.tags.get(revision, revision)
            if commit not in repo.commits:
                raise Refusal(404, "RevisionNotFound")
        reply = getattr(self, step)(body=body, repo=repo, commit=commit, **parts)
        self.after.get(step, bool)()
        return reply if isinstance(reply, tuple) else (200, reply, {})

    def create(self, body, **_):
        wish = json.loads(body)
        name = f"{wish['organization']}/{wish['name']}"
        if name in self.repos:
            return 409, {"error": "exists", "url": f"{self.url}/{name}"}, {}
        self.add(name, {}, private=bool(wish.get("private") or wish.get("visibility") == "private"))
        return {"url": f"{self.url}/{name}"}

    def validate(self, **_):
        return {}

    def preupload(self, body, repo, **_):
        def verdict(path, size, **_):
            large = is_lfs(path, size)
            oid = (sha256 if large else git_id)(repo.files[path]) if path in repo.files else None
            return {"path": path, "uploadMode": "lfs" if large else "regular", "shouldIgnore": False, "oid": oid}

        return {"files": [verdict(**file) for file in json.loads(body)["files"]]}

    def batch(self, body, **_):
        def offer(item):
            upload = {"actions": {"upload": {"href": f"{self.url}/lfs/{item['oid']}?signature=secret"}}}
            return item if item["oid"] in self.lfs else item | upload

        return {"transfer": "basic", "objects": list(map(offer, json.loads(body)["objects"]))}

    def upload(self, body, oid, **_):
        assert sha256(body) == oid
        self.lfs[oid] = body
        return {}

    def commit(self, body, repo, name, **_):
        header, *operations = map(json.loads, body.splitlines())
        if header["value"].get("parentCommit", repo.head) != repo.head:
            raise Refusal(412)
        read = {
            "file": lambda value: base64.b64decode(value["content"]),
            "lfsFile": lambda value: self.lfs[value["oid"]],
            "deletedFile": lambda value: None,
        }
        commit = repo.commit({item["value"]["path"]: read[item["key"]](item["value"]) for item in operations})
        return {"commitOid": commit, "commitUrl": f"{self.url}/{name}/commit/{commit}"}

    def tag(self, body, repo, commit, **_):
        tag = json.loads(body)["tag"]
        if tag in repo.tags:
            raise Refusal(409)
        repo.tags[tag] = commit
        return {}

    def refs(self, repo, **_):
        def listed(kind, refs):
            return [
                {"name": name, "ref": f"refs/{kind}/{name}", "targetCommit": commit} for name, commit in refs.items()
            ]

        return {"branches": listed("heads", {"main": repo.head}), "tags": listed("tags", repo.tags), "converts": []}

    def tree(self, repo, commit, path, **_):
        def entry(name, content):
            file = {"type": "file", "path": name, "size": len(content)}
            if not is_lfs(name, len(content)):
                return file | {"oid": git_id(content)}
            return file | {"oid": "0" * 40, "lfs": {"size": len(content), "oid": sha256(content), "pointerSize": 133}}

        if path:
            raise Refusal(404, "EntryNotFound")
        return [entry(*file) for file in repo.commits[commit].items()]

    def info(self, repo, commit, name, **_):
        siblings = [{"rfilename": path} for path in repo.commits[commit]]
        return {"id": name, "sha": commit, "private": repo.private, "siblings": siblings}

    def resolve(self, repo, commit, path, **_):
        if path not in repo.commits[commit]:
            raise Refusal(404, "EntryNotFound", **{"X-Repo-Commit": commit})
        content = repo.commits[commit][path]
        return 200, content, {"X-Repo-Commit": commit, "ETag": f'"{git_id(content)}"'}


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = f"{self.command} {unquote(urlsplit(self.path).path)}"
        try:
            status, content, headers = self.server.answer(
                request, body, self.headers.get("Authorization", "").removeprefix("Bearer ")
            )
        except Refusal as refusal:
            status, content, headers = refusal.reply
        except ConnectionError:
            return
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content), "Content-Type": "application/json"}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def log_message(self, *arguments):
        pass
