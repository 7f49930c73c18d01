name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  # Every archive holds these same two files, so that all admin machines make the same payloads.
  agent:
    strategy:
      matrix:
        include:
        - {runner: ubuntu-22.04, architecture: amd64}
        - {runner: ubuntu-22.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v4
    - run: rustup toolchain install stable --profile minimal && rustup default stable
    - run: cargo build --release --locked --package kubewright --bin kubewright-agent
    - run: cp target/release/kubewright-agent "kubewright-agent-$ARCHITECTURE"
      env:
        ARCHITECTURE: ${{ matrix.architecture }}
    - uses: actions/upload-artifact@v4
      with:
        name: agent-${{ matrix.architecture }}
        path: kubewright-agent-${{ matrix.architecture }}
  package:
    needs: agent
    strategy:
      matrix:
        # The oldest Ubuntu on offer, for the oldest glibc.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v4
    - uses: actions/download-artifact@v4
      with: {pattern: agent-*, merge-multiple: true, path: agents}
    - run: rustup toolchain install stable --profile minimal && rustup default stable
    - run: scripts/package agents
    - uses: actions/upload-artifact@v4
      with:
        name: package-${{ matrix.runner }}
        path: target/package/*
  publish:
    if: github.ref_type == 'tag'
    needs: package
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
    - uses: actions/download-artifact@v4
      with: {pattern: package-*, merge-multiple: true}
    - name: Check that the tag is the program's version
      run: test -e "kubewright-${GITHUB_REF_NAME#v}-linux-amd64.tar.gz"
    - run: sha256sum kubewright* >SHA256SUMS
    - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes kubewright* SHA256SUMS
      env:
        GH_TOKEN: ${{ github.token }}
        GH_REPO: ${{ github.repository }}
