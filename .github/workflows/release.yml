# For a version tag, runs the tests, builds and checks the release files, and attaches them to a
# draft release. It uploads nothing to a package registry.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Run the tests
        run: |
          # Ubuntu forbids these by default, and the tests of `run` would then go without isolation.
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          cargo test --locked
      - name: Check the packages and the builds for other machines
        run: sudo --preserve-env env "HOME=$HOME" "PATH=$PATH" .ci/release

  build:
    # If a platform that was never run fails, the release goes on without its files.
    continue-on-error: ${{ !matrix.tested }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-musl, tested: true }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl, tested: false }
          - { runner: macos-15, target: aarch64-apple-darwin, tested: false }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/setup-node@v5
        with:
          node-version: "24"
      - name: Install the tools
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
          pip install --requirement tests/interop/pins/release.requirements.txt
      - name: Take the tour
        run: cargo run --locked --example tour
      - name: Build
        run: deploy/release/build "$TARGET"
      - name: Check that the wheel installs, and has the tag's version
        run: |
          pip install --no-index --find-links target/dist fetchgate-proxy
          test "$(fetchgate --version)" = "fetchgate ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: target/dist/fetchgate*

  draft:
    needs: [check, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: built
      - name: Draft the release
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          mkdir dist
          # Every target brings the same npm launcher.
          for target in built/*; do cp "$target"/* dist; done
          cd dist
          shasum -a 256 fetchgate* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes -- *
