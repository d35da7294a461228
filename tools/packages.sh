#!/usr/bin/env bash
# Builds the sdist and, from it, a repaired wheel for each Python named. Each of those, and this
# repository as a git URL, is then installed into a new environment outside the checkout, and trains.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
export PATH="$checkout/.venv/bin:$PATH"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

install_and_train() {
    "$1" -m venv --clear environment
    environment/bin/pip install --quiet "$2"
    environment/bin/python -I "$checkout/tools/train_once.py"
}

rm -rf "$checkout/dist"
python -m build --quiet --sdist --outdir "$checkout/dist" "$checkout"
sdist=$(echo "$checkout"/dist/*.tar.gz)
for python in "$@"; do
    rm -rf plain repaired
    "$python" -m pip wheel --quiet --no-deps --wheel-dir plain "$sdist"
    auditwheel repair --wheel-dir repaired plain/*.whl
    install_and_train "$python" repaired/*.whl
    mv repaired/*.whl "$checkout/dist"
done
install_and_train "$1" "$sdist"
install_and_train "$1" "git+file://$checkout"
