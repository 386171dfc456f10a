name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
      - uses: actions/cache@v6
        with:
          path: ~/.cache/seulab/envs
          key: env-${{ runner.os }}-${{ hashFiles('environment.yml') }}
      - run: ./run test

  # The package without the pipeline. Tests that need a missing capability skip, with a reason.
  package:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - name: Install the pinned packages, except Snakemake
        run: |
          grep -oE '[][a-z0-9-]+==[0-9.]+' environment.yml | grep -v snakemake >requirements.txt
          python -m pip install --requirement requirements.txt --editable .
      - run: python -m pytest --numprocesses 2 --dist loadgroup

  install:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      matrix:
        source: [wheel, git]
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: scripts/check_install.sh python ${{ matrix.source }}
