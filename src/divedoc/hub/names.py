"""The names of a saved processor's files."""

FORMAT_VERSION = 1

CONFIG = "processor_config.json"
TEMPLATE = "chat_template.jinja"
VOCABULARY = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
DATA_FILES = (CONFIG, TEMPLATE, VOCABULARY, TOKENIZER_CONFIG)
IMAGE_CONFIG = "preprocessor_config.json"  # of stock processors, and of an image processor that is saved alone
MODEL_CONFIG = "config.json"

# Where one of these lies beside our files, some version of transformers reads it in their place.
SHADOWING_FILES = (IMAGE_CONFIG, "special_tokens_map.json", "added_tokens.json", "chat_template.json")

UNFINISHED = "unfinished_save"  # a key of the config while a save renames its files into place
