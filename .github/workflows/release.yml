# Builds the wheel and the source distribution, and tries the wheel. It publishes them only when it
# is run by hand with `publish` on, and once PyPI trusts this workflow as a publisher.
name: Release

on:
  workflow_dispatch:
    inputs:
      publish:
        description: Publish to PyPI
        type: boolean
        default: false

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: make wheel
      - run: make test-install WHEEL="$(echo "$PWD"/dist/*.whl)"
      - run: pipx run maturin sdist --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/

  publish:
    if: inputs.publish
    needs: build
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist/
      - uses: pypa/gh-action-pypi-publish@release/v1
