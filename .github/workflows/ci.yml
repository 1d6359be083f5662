name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # The script takes PoCL and other Pythons from conda-forge, with the runner's own conda.
      - run: echo "$CONDA/condabin" >> "$GITHUB_PATH"
      - run: bash .ci/run
