"""The program that `verify` runs in a fresh process, as a user would: `python check.py REPO_OR_DIR [REVISION]`."""

import sys

from transformers import AutoProcessor

if __name__ == "__main__":
    source, revision = [*sys.argv[1:], None][:2]
    try:
        AutoProcessor.from_pretrained(source, revision=revision, trust_remote_code=True).verify()
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or type(error).__name__)
