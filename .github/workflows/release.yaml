# A tag such as v0.1.0 publishes the plugin's archives, krew's manifest, the chart and the image.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
defaults:
  run:
    shell: bash
env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  name:
    runs-on: ubuntu-24.04
    outputs:
      image: ${{ steps.name.outputs.image }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - id: name
        run: echo "image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}" >>"$GITHUB_OUTPUT"

  plugin:
    needs: name
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, os: linux, arch: amd64, target: x86_64-unknown-linux-musl}
          - {runner: ubuntu-24.04-arm, os: linux, arch: arm64, target: aarch64-unknown-linux-musl}
          - {runner: macos-15, os: darwin, arch: amd64, target: x86_64-apple-darwin}
          - {runner: macos-15, os: darwin, arch: arm64, target: aarch64-apple-darwin}
          - {runner: windows-2022, os: windows, arch: amd64, target: x86_64-pc-windows-msvc, suffix: .exe}
    runs-on: ${{ matrix.runner }}
    env:
      KUBECTL_PG_IMAGE: ${{ needs.name.outputs.image }}
      AWS_LC_SYS_PREBUILT_NASM: "1"
    steps:
      - uses: actions/checkout@v4
      - if: matrix.os == 'linux'
        run: sudo apt-get update && sudo apt-get install -y musl-tools
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target ${{ matrix.target }}
      - run: cargo build --release --locked --package kubectl-pg --target ${{ matrix.target }}
      - run: release/archive target/${{ matrix.target }}/release/kubectl-pg${{ matrix.suffix }} dist ${{ matrix.os }} ${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        with:
          name: plugin-${{ matrix.os }}-${{ matrix.arch }}
          path: dist/*

  image:
    needs: name
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      IMAGE: ${{ needs.name.outputs.image }}-${{ matrix.arch }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - run: docker build --file Containerfile --tag "$IMAGE" . && docker push "$IMAGE"

  publish:
    needs: [name, plugin, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      IMAGE: ${{ needs.name.outputs.image }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {pattern: "plugin-*", path: dist, merge-multiple: true}
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - run: docker buildx imagetools create --tag "$IMAGE" "$IMAGE-amd64" "$IMAGE-arm64"
      - run: release/krew-manifest dist "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" >krew-manifest.yaml
      - run: helm package manifests/generated/chart --destination dist
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes dist/* krew-manifest.yaml
