import atexit
import gc
import json
import multiprocessing
import os
import socket
import tarfile
import threading
from pathlib import Path

import huggingface_hub.file_download
import pytest
import transformers
from helpers import draw_page, lively_stub, tiny
from hypothesis import HealthCheck, settings
from loopback_hub import TOKEN, Hub
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer

from divedoc import DIVEdocProcessor
from divedoc.hub.pins import IMAGE_SETTINGS, TOKENIZER
from divedoc.pixels import canvas
from divedoc.tokens.vocabulary import REGION_TOKENS

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

STARTUP = Path(__file__).parent / "startup"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))
atexit.unregister(gc.freeze)  # pytest's workers run that start-up file too, and their standard error is shown.
multiprocessing.set_forkserver_preload(["divedoc.processing"])  # Otherwise each DataLoader worker imports torch.

# The Hub's client cannot connect if this time limit is more than 24 days, which some mirrors set to mean "never".
huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT = min(huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT, 3600)
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT)


def pytest_collection_modifyitems(items):
    """The examples take longest, so they do not come last, when one worker would wait for the other."""
    items.sort(key=lambda item: (item.path.name != "test_toy.py", item.path.name != "test_examples.py"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("online") and not os.environ.get("DIVEDOC_ONLINE"):
        pytest.skip("set DIVEDOC_ONLINE=1 to download from huggingface.co")
    if item.get_closest_marker("slow") and not os.environ.get("DIVEDOC_SLOW"):
        pytest.skip("set DIVEDOC_SLOW=1 to run the slow tests")


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("DIVEDOC_TEST_DATA"):
        pytest.skip("set DIVEDOC_TEST_DATA to the folder of real pages and golden outputs")
    return Path(os.environ["DIVEDOC_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def standin_folder(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("standin")
    with tarfile.open(data / "paligemma-standin.tar.xz") as archive:
        for member in archive.getmembers():
            if member.isfile():
                (folder / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.fixture(scope="session")
def standin(standin_folder):
    """A small canvas with Gemma's vocabulary."""
    return DIVEdocProcessor(tiny().image_processor, AutoTokenizer.from_pretrained(standin_folder))


@pytest.fixture(scope="session")
def gpt2():
    return DIVEdocProcessor(tiny().image_processor, AutoTokenizer.from_pretrained("openai-community/gpt2"))


@pytest.fixture(params=["p", "standin", pytest.param("gpt2", marks=pytest.mark.online)])
def any_vocabulary(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def p():
    """A 64x64 canvas, four tokens a page and the embedded vocabulary. Tests that change a processor make their own."""
    return tiny()


@pytest.fixture(scope="session")
def toy(p, tmp_path_factory):
    """A saved model with its processor."""
    folder = tmp_path_factory.mktemp("toy")
    lively_stub(p).save_pretrained(folder)
    p.save_pretrained(folder)
    return folder


@pytest.fixture
def page():
    return draw_page()


@pytest.fixture(params=["numba", "pillow"])
def either_path(request, monkeypatch):
    if request.param == "pillow":
        monkeypatch.setattr(canvas, "numba_back_end", lambda: None)
    else:
        assert canvas.numba_back_end()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A Hub on loopback, which this process and its children use with a token and an empty cache."""
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        home = tmp_path / "hf"
        for name in "HF_HUB_CACHE", "HF_HUB_OFFLINE":
            monkeypatch.delenv(name, raising=False)
        environment = {"HF_ENDPOINT": server.url, "HF_HOME": home, "HF_TOKEN": TOKEN, "HF_HUB_DISABLE_XET": 1}
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))
        # The client has read its environment already.
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_OFFLINE": False,
        }.items():
            for module in huggingface_hub.constants, huggingface_hub.file_download:
                monkeypatch.setattr(module, name, value, raising=False)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
        monkeypatch.setattr(transformers.utils.hub, "TRANSFORMERS_CACHE", str(home / "hub"), raising=False)
        monkeypatch.setattr(transformers.utils.hub, "_hf_api", huggingface_hub.HfApi(), raising=False)
        # Before version 1, the client keeps a session that was made offline, and so stays offline.
        if cached := getattr(huggingface_hub.utils._http, "_get_session_from_cache", None):
            monkeypatch.setattr(huggingface_hub.utils._http, "_get_session_from_cache", cached.__wrapped__)

        def only_loopback(host, *arguments, look_up=socket.getaddrinfo, **options):
            assert host == "127.0.0.1", f"a client that was not redirected asked for {host}"
            return look_up(host, *arguments, **options)

        monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def paligemma_files():
    """A made-up 17 MB vocabulary with PaliGemma's ids for the tokens that a build checks."""
    known = {0: "<pad>", 1: "<eos>", 2: "<bos>", 3: "<unk>", 106: "<start_of_turn>", 108: "\n"}
    known |= {200 + byte: f"<0x{byte:02X}>" for byte in range(256)} | dict(enumerate(REGION_TOKENS, 256_000))
    vocabulary = {known.get(id_, f"filler{id_:052}"): id_ for id_ in range(257_152)}
    backend = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>", byte_fallback=True))
    config = {f"{role}_token": f"<{role}>" for role in ("pad", "eos", "bos", "unk")} | {
        "tokenizer_class": "GemmaTokenizer"
    }
    return {"tokenizer.json": backend.to_str().encode(), "tokenizer_config.json": json.dumps(config).encode()}


@pytest.fixture
def upstream(hub, paligemma_files):
    """The Hub, serving the two pinned repos at their commits, and something else on their main branches."""
    donut = {
        "feature_extractor_type": "DonutFeatureExtractor",
        "processor_class": "DonutProcessor",
        "size": [1920, 2560],
    }
    donut |= {"do_align_long_axis": False, "resample": 2, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    for pin, files in (
        (TOKENIZER, paligemma_files),
        (IMAGE_SETTINGS, {"preprocessor_config.json": json.dumps(donut).encode()}),
    ):
        hub.add(pin.repo, files, pin.commit, gated=pin == TOKENIZER).commit(dict.fromkeys(files, b"{}"))
    return hub
