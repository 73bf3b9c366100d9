"""Publish a release: `python push_to_hub.py REPO --version X.Y.Z` is `divedoc push REPO --version X.Y.Z`."""

import sys

from divedoc.tools.cli import main

if __name__ == "__main__":
    main(["push", *sys.argv[1:]])
