"""The embedded vocabulary, which lets the checkout run offline. No published checkpoint was trained on it.

`python -m divedoc.embedded .` regenerates the data files at the root of the checkout.
"""

import string
import sys
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from .base.files import write_files
from .hub.names import DATA_FILES
from .image_processing import DIVEdocImageProcessor
from .processing import DIVEdocProcessor
from .tokens.tokenizer import assemble
from .tokens.vocabulary import IMAGE_TOKEN, REGION_TOKENS

CONTROLS = {"pad_token": "<pad>", "eos_token": "<eos>", "bos_token": "<bos>", "unk_token": "<unk>"}


def embedded_tokenizer() -> PreTrainedTokenizerFast:
    """Gemma's scheme without its words: a token for each ASCII character, and bytes for all the rest."""
    bytes_ = [f"<0x{byte:02X}>" for byte in range(256)]
    tokens = [*CONTROLS.values(), *bytes_, *sorted(string.printable), *REGION_TOKENS, IMAGE_TOKEN]
    vocabulary = {token: id_ for id_, token in enumerate(tokens)}
    backend = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>", byte_fallback=True))
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    backend.add_special_tokens(list(CONTROLS.values()))
    return assemble({"tokenizer_object": backend}, CONTROLS | {"vocabulary": "embedded"})


def embedded_processor(**image_settings: Any) -> DIVEdocProcessor:
    """A processor that needs no download.

    >>> embedded_processor(size=64, image_seq_length=16)
    DIVEdocProcessor(vocabulary='embedded', height=64, width=64, image_seq_length=16)
    """
    return DIVEdocProcessor(DIVEdocImageProcessor(**image_settings), embedded_tokenizer())


def root_files() -> dict[str, bytes]:
    processor = embedded_processor()
    # The checkout has no flat module for the image processor, so its one entry module stands in.
    auto_map = {"AutoImageProcessor": "processing_divedoc.DIVEdocImageProcessor"}
    files = processor.files(image_processor=processor.image_processor.to_dict() | {"auto_map": auto_map})
    return {name: files[name] for name in DATA_FILES}


if __name__ == "__main__":
    write_files(Path(sys.argv[1]), root_files())
