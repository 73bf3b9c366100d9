name: CI

on:
  push:
    branches: [main]
    tags: ["v*.*.*"]
  pull_request:
  schedule:
    - cron: "17 4 * * 1" # Weekly: the unpinned entries below then meet the newest releases.

permissions:
  contents: read

env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        python: ["3.14", "3.15"]
        transformers: ["==4.57.*", "==5.0.*", ""]
        pillow: ["==11.3.*", ""]
        exclude:
          - { python: "3.15", pillow: "==11.3.*" } # It has no build for that Python.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install --editable ".[test]" "transformers${{ matrix.transformers }}" "pillow${{ matrix.pillow }}"
      - run: pytest --numprocesses=2
      - run: divedoc verify .

  all-checks:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: bash .ci/run

  release:
    if: github.ref_type == 'tag'
    needs: [test, all-checks]
    runs-on: ubuntu-latest
    concurrency: release
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: pip install .
      - run: divedoc push "$HUB_REPO" --version "$GITHUB_REF_NAME" --variant "$VARIANT"
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          HUB_REPO: ${{ vars.HUB_REPO }}
          VARIANT: ${{ vars.VARIANT || 'frd' }}
