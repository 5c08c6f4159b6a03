name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    # A wheel needs the C library that it was built with, and older systems lack oneTBB 2021.8.
    container: python:${{ matrix.python }}-bookworm
    strategy:
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    steps:
      - uses: actions/checkout@v4
      - run: scripts/wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.python }}
          path: dist/*.whl

  test:
    needs: build
    runs-on: ubuntu-24.04
    # It has Python, and none of the libraries that the wheel bundles.
    container: python:${{ matrix.python }}-slim-bookworm
    strategy:
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: wheel-${{ matrix.python }}
          path: dist
      - run: pip install dist/*.whl
      - run: python -I tests/packaging/installed.py dist/*.whl
