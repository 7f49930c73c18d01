# The scenarios never reach upstream's real servers. This does, so that a maintainer learns of a break before users do.
name: Upstream
on:
  schedule:
  - cron: "17 4 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  table:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
    - uses: actions/checkout@v4
    - run: scripts/refresh-versions
    - name: The table of versions is up to date
      run: git diff --exit-code
  cluster:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        runtime: [containerd, crio]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
    - uses: actions/checkout@v4
    - name: Build
      run: |
        cargo build --release --locked --package kubewright
        echo "$PWD/target/release" >>"$GITHUB_PATH"
    - name: Create the minor before the default
      env:
        RUNTIME: ${{ matrix.runtime }}
      run: |
        previous=$(jq -r '.default | split(".") | "1.\(.[1] | tonumber - 1)"' crates/packages/upstream.json)
        kubewright create cluster --nodes 3 --share shared --source upstream --runtime "$RUNTIME" --kubernetes-version "$previous"
        kubewright install addon ingress
    - name: Upgrade to the newest release, which the table may not know yet
      run: kubewright upgrade apply --step --version "$(curl -fsSL https://dl.k8s.io/release/stable.txt)"
    - name: Run pods
      run: |
        kubewright kubectl apply -f examples/shared-volume
        kubewright kubectl wait --for=condition=complete --timeout=120s job/writers
        kubewright status
    - if: failure()
      run: kubewright doctor
