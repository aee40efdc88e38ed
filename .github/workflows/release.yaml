# A tag such as v0.2.0 publishes the binaries, the image, the chart and a krew manifest. docs/architecture.md has the settings.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}
  IMAGE: ${{ vars.REGISTRY }}/kubewake:${{ github.ref_name }}

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: scripts/release check "$GITHUB_REF_NAME"
      - run: ': "${REGISTRY:?set this variable of the repository to HOST/PATH}"'
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-go@v5
        with:
          go-version: 1.26.8
          cache: false
      - &rust
        name: Install Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal
          rustup override set "$version"
      - run: sudo apt-get update
      # buildah needs root to start a container without a daemon.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run && sudo chown -R "$USER" . "$HOME"
      - run: scripts/test-capi
      - run: scripts/try-install --git

  binary:
    needs: check
    strategy:
      matrix:
        # The older Ubuntu, since a program needs a glibc at least as new as the one that it was built with.
        include:
          - {runner: ubuntu-22.04, os: linux, arch: amd64}
          - {runner: ubuntu-22.04-arm, os: linux, arch: arm64}
          - {runner: macos-15-intel, os: darwin, arch: amd64}
          - {runner: macos-15, os: darwin, arch: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - *rust
      - run: cargo build --profile dist --locked --bins
      - name: Replay the move
        run: >-
          target/dist/kubewake replay examples/move.rules.yaml fixtures/recordings/move-target.v1beta2.jsonl -o json
          | diff - tests/snapshots/replay.jsonl
      - run: scripts/release archive target/dist/kubewake ${{ matrix.os }} ${{ matrix.arch }} dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}-${{ matrix.arch }}
          path: dist

  image:
    needs: binary
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: linux-${{ matrix.arch }}
          path: dist
      - run: scripts/release image dist/*.tar.gz "$IMAGE-${{ matrix.arch }}"
      - run: docker run --rm --read-only "$IMAGE-${{ matrix.arch }}" --version
      - &login
        name: Log in to the registry
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: printenv PASSWORD | docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin
      - run: docker push "$IMAGE-${{ matrix.arch }}"

  publish:
    needs: image
    permissions:
      contents: write
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: scripts/release chart "$IMAGE" dist
      - run: scripts/release krew "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME" dist
      - *login
      - run: docker buildx imagetools create --tag "$IMAGE" "$IMAGE-amd64" "$IMAGE-arm64"
      # Helm falls back on Docker's credentials.
      - run: helm push dist/kubewake-*.tgz "oci://$REGISTRY/charts"
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
