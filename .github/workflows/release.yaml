# Builds and publishes a release for a tag such as v0.1.0.
# It needs the variable IMAGE_REPOSITORY, and the secret REGISTRY_LOGIN as USER:PASSWORD.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  IMAGE: ${{ vars.IMAGE_REPOSITORY }}
defaults:
  run:
    shell: bash

jobs:
  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal
      - run: NODE53_RELEASE_IMAGE=$IMAGE:${GITHUB_REF_NAME#v} cargo +1.95 build --locked --profile dist --package node53
      - run: target/dist/node53 check --from tests/goldens/before-joining-prepared/snapshot.json
      - uses: actions/upload-artifact@v4
        with: {name: macos, path: target/dist/node53}

  build:
    needs: macos
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {name: macos, path: target/macos}
      - uses: mamba-org/setup-micromamba@v2
      - run: |
          git config --global --add safe.directory "$PWD"
          [[ v$(cargo pkgid --package node53 | sed 's/.*[#@]//') == "$GITHUB_REF_NAME" ]]
          apt-get update
          apt-get install -y python3-venv
          rustup target add aarch64-unknown-linux-gnu
          scripts/release --image "$IMAGE" --binary aarch64-apple-darwin=target/macos/node53 \
            --downloads "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with: {name: release, path: dist/release}

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: {name: release}
      - run: skopeo copy --all --dest-creds "$LOGIN" "oci-archive:node53-${GITHUB_REF_NAME#v}.oci.tar" "docker://$IMAGE:${GITHUB_REF_NAME#v}"
        env:
          LOGIN: ${{ secrets.REGISTRY_LOGIN }}
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --notes "CHANGELOG.md has what changed, and the upgrade steps." ./*
        env:
          GH_TOKEN: ${{ github.token }}
