"""The names of a saved processor's files, and of the places that hold them."""

from pathlib import Path

CONFIG = "processor_config.json"
TEMPLATE = "chat_template.jinja"
VOCABULARY = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
DATA_FILES = (CONFIG, TEMPLATE, VOCABULARY, TOKENIZER_CONFIG)

# Where one of these lies beside our files, some version of transformers reads it in their place.
SHADOWING_FILES = ("preprocessor_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.json")


def is_processor_file(name: str) -> bool:
    return name.endswith("_divedoc.py") or name in (*DATA_FILES, *SHADOWING_FILES)


def check_source(source: str) -> None:
    """Refuse a path that is no folder, before it is taken for the name of a Hub repo."""
    path = Path(source)
    if not path.is_dir() and (source.startswith((".", "~")) or path.is_absolute() or path.exists()):
        raise FileNotFoundError(f"{source} is not a folder; pass a processor's folder, or a Hub repo as OWNER/NAME")
