#!/usr/bin/env bash
# Runs the kernel tests on 64-bit Arm and on an x86 CPU without AVX. Needs Debian's qemu-user and the other
# architecture's crossbuild-essential, and micromamba to fetch its Python. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH="$PWD/.venv/bin:$PATH"
declare -A platform=([aarch64]=linux-aarch64 [x86_64]=linux-64) cpu=([aarch64]=cortex-a72 [x86_64]=Nehalem)
# `make test` runs the portable kernels under every plan; here it only matters that they need no AVX.
declare -A tests=([aarch64]=neon [x86_64]="portable and not (shared or switching or small-blocks or shards or teams)")

for machine in aarch64 x86_64; do
    folder=$PWD/build/$machine
    rm -rf "$folder/wheel" "$folder/packages"
    emulator=("qemu-$machine" -cpu "${cpu[$machine]}")
    if [ "$machine" = "$(uname -m)" ]; then
        pip wheel --quiet --no-deps --wheel-dir "$folder/wheel" .
        auditwheel repair --wheel-dir "$folder/wheel" "$folder"/wheel/*.whl
        pip install --quiet --no-deps --target "$folder/packages" "$folder"/wheel/*manylinux*.whl
        emulator+=("$PWD/.venv/bin/python")
    else
        [ -d "$folder/python" ] || micromamba create --yes --quiet --prefix "$folder/python" --channel conda-forge \
            --platform "${platform[$machine]}" "python=$(cat .python-version)" libgomp libstdcxx
        pip install --quiet --target "$folder/packages" --only-binary :all: --platform "manylinux_2_28_$machine" \
            numpy scipy hypothesis pytest pytest-timeout threadpoolctl tqdm
        CC=$machine-linux-gnu-gcc pip install --quiet --no-deps --target "$folder/packages" \
            -C cmake.define.CMAKE_SYSTEM_NAME=Linux -C "cmake.define.CMAKE_SYSTEM_PROCESSOR=$machine" .
        emulator+=(-L "/usr/$machine-linux-gnu" "$folder/python/bin/python3")
    fi
    export PYTHONPATH=$folder/packages
    "${emulator[@]}" tools/train_once.py
    "${emulator[@]}" -m pytest -q --timeout 0 tests/test_kernels*.py -k "${tests[$machine]}" "$@"
    unset PYTHONPATH
done
