# Builds the release files and the controller's image.
# One abi3 wheel serves every Python from 3.11 on each processor.
name: wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64 }
          # NVL72 hosts are Arm.
          - { runner: ubuntu-24.04-arm, target: aarch64 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --locked --out dist
      - name: Test the wheel on its own processor
        run: |
          python -m pip install "pip>=25.1"
          python -m pip install dist/*.whl --group dev
          rackslice simulate
          pytest tests/core tests/test_snapshot_file.py
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.target }}
          path: dist

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist

  image:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, arch: amd64 }
          - { runner: ubuntu-24.04-arm, arch: arm64 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - name: Build and run the image on its own processor
        run: |
          docker build --tag rackslice:${{ matrix.arch }} .
          docker run --rm --read-only rackslice:${{ matrix.arch }} kube manifests
          docker save --output image.tar rackslice:${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.arch }}
          path: image.tar

  publish-image:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [image, wheel]
    runs-on: ubuntu-24.04
    permissions:
      packages: write
    # The repository's variable IMAGE_REGISTRY names the registry that takes its own token.
    env:
      REGISTRY: ${{ vars.IMAGE_REGISTRY }}
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: image-*
      - name: Push one name for both processors
        if: env.REGISTRY != ''
        run: |
          name="$REGISTRY/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for arch in amd64 arm64; do
            docker load --input "image-$arch/image.tar"
            docker tag "rackslice:$arch" "$name-$arch"
            docker push "$name-$arch"
          done
          docker buildx imagetools create --tag "$name" "$name-amd64" "$name-arm64"
