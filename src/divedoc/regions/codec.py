"""PaliGemma's mask codec: a small vector-quantised autoencoder between a 64x64 mask and 16 codes."""

import io
import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor, nn

from ..base.errors import one_line
from ..base.files import sha256
from ..base.threads import fork_safe
from ..hub.pins import MASK_CODEC, MASK_CODEC_FILE, MASK_CODEC_SHA256
from ..hub.repo import Repo

EDGE, GRID = 64, 4
CODES, CODE_WIDTH = 128, 512
WIDTHS = (16, 32, 64, 128)
CODEBOOK = "_vq_vae._embedding"

CodecPath = str | os.PathLike[str] | None


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, width, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.net(features)


class MaskCodec(nn.Module):
    """The order of its layers gives them the names that the weights' file uses."""

    def __init__(self) -> None:
        super().__init__()
        wide = WIDTHS[-1]
        self.encoder, self.decoder = nn.Sequential(), nn.Sequential(nn.Conv2d(CODE_WIDTH, wide, 1), nn.ReLU())
        for before, after in pairwise((1, *WIDTHS)):
            self.encoder.extend([nn.Conv2d(before, after, 4, 2, 1), nn.ReLU()])
        self.encoder.extend([Residual(wide), Residual(wide), nn.Conv2d(wide, CODE_WIDTH, 1)])
        self.decoder.extend([Residual(wide), Residual(wide)])
        for before, after in pairwise((wide, *reversed(WIDTHS))):
            self.decoder.extend([nn.ConvTranspose2d(before, after, 4, 2, 1), nn.ReLU()])
        self.decoder.append(nn.Conv2d(WIDTHS[0], 1, 1))
        self.codebook = nn.Parameter(torch.empty(CODES, CODE_WIDTH))

    def encode(self, masks: np.ndarray) -> list[tuple[int, ...]]:
        """The codes of masks of shape (count, 64, 64), with values in 0..1."""

        def nearest() -> Tensor:
            vectors = self.encoder(torch.from_numpy(masks)[:, None] * 2 - 1).flatten(2).transpose(1, 2)
            return torch.cdist(vectors.double(), self.codebook.double()[None]).argmin(-1)

        return list(map(tuple, _run(nearest).tolist()))

    def decode(self, codes: Sequence[Sequence[int]]) -> np.ndarray:
        """Logits of shape (count, 64, 64), which are above 0 inside the mask."""

        def logits() -> Tensor:
            vectors = self.codebook[torch.tensor(codes, device="cpu")].transpose(1, 2)
            return self.decoder(vectors.unflatten(2, (GRID, GRID)))[:, 0]

        return _run(logits).numpy()


def load_codec(path: CodecPath) -> MaskCodec:
    """The weights in a file that the caller names, or else the pinned ones, checked against their hash."""
    file = _pinned_file() if path is None else Path(path).absolute()
    if not file.is_file():
        raise FileNotFoundError(f"the mask codec {path} is not a file; pass the path of {MASK_CODEC_FILE}")
    status = file.stat()
    return _read(file, MASK_CODEC_SHA256 if path is None else None, (status.st_size, status.st_mtime_ns))


def _pinned_file() -> Path:
    try:
        return Repo(MASK_CODEC.repo, revision=MASK_CODEC.commit, repo_type="space").path(MASK_CODEC_FILE)
    except OSError as error:
        address = f"https://huggingface.co/spaces/{MASK_CODEC.repo}/resolve/{MASK_CODEC.commit}/{MASK_CODEC_FILE}"
        raise OSError(
            f"masks need PaliGemma's codec: download {address} and pass its path as codec ({error})"
        ) from None


@lru_cache(maxsize=2)
def _read(file: Path, digest: str | None, _cache_key: object) -> MaskCodec:
    content = file.read_bytes()
    if digest not in (None, sha256(content)):
        raise ValueError(f"{file} does not have the pinned codec's hash; delete it, so that it is fetched again")
    with torch.device("meta"):  # so that no random numbers are drawn
        codec = MaskCodec()
    try:
        arrays = np.load(io.BytesIO(content), allow_pickle=False)
        stored = {name: arrays[CODEBOOK if name == "codebook" else name] for name in codec.state_dict()}
        codec.load_state_dict(
            {name: torch.from_numpy(array.astype(np.float32)) for name, array in stored.items()}, assign=True
        )
    except (BadZipFile, EOFError, LookupError, RuntimeError, ValueError) as error:
        cause = one_line(error).partition(". ")[0][:200]
        raise ValueError(f"{file} is not a mask codec ({cause}); pass an .npz file like {MASK_CODEC_FILE}") from None
    return codec.requires_grad_(False)


def _run(work: Callable[[], Tensor]) -> Tensor:
    """Run it in float32, even within a training step's autocast."""
    return fork_safe(torch.autocast("cpu", enabled=False)(work))
