# For a tag such as v0.2.0, builds the packages and attaches them to a draft release. It publishes to no registry.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    # Each builds for its own processor, as the policy is precompiled by the program that will run it.
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, tag: manylinux_2_17_x86_64 }
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-musl, tag: musllinux_1_1_x86_64 }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, tag: manylinux_2_17_aarch64 }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl, tag: musllinux_1_1_aarch64 }
          - { runner: macos-15, target: aarch64-apple-darwin, tag: macosx_11_0_arm64 }
          - { runner: macos-15-intel, target: x86_64-apple-darwin, tag: macosx_11_0_x86_64 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      RUST_TARGET: ${{ matrix.target }}
      TAG: ${{ matrix.tag }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - name: Install what the tests run
        run: |
          if [ "$RUNNER_OS" = macOS ]; then
            brew install tmux fish prometheus
          else
            sudo apt-get update && sudo apt-get install -y tmux zsh fish musl-tools
          fi
      - name: Test the shim and the commands
        run: scripts/test --target "$RUST_TARGET" --test scenarios --test commands
      - run: scripts/package "$RUST_TARGET"
      - name: Install both packages, and try them
        run: |
          python3 -m pip install --no-index --find-links dist --platform "$TAG" --target "$RUNNER_TEMP/site" mcpmend
          PYTHONPATH="$RUNNER_TEMP/site" python3 -m mcpmend policy check
          PORT="$RUNNER_TEMP/site/bin" cargo test --locked --target "$RUST_TARGET" --test commands port::
          npm install --prefix "$RUNNER_TEMP/node" --ignore-scripts ./dist/mcpmend-*-*.tgz
          "$RUNNER_TEMP/node/node_modules/.bin/mcpmend" policy show
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: |
            dist/*.whl
            dist/mcpmend-*-*.tgz
          if-no-files-found: error

  release:
    needs: wheel
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: scripts/package npm
      - if: github.ref_type == 'tag'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          test -e "dist/mcpmend-${GITHUB_REF_NAME#v}.tgz" || { echo "The tag is not the version in Cargo.toml." && exit 1; }
          (cd dist && sha256sum mcpmend-* >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes dist/*
