# What windows.sh and arm64.sh share. Each sets `platform` and `one_in` before it reads this file.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
folder=$PWD/build/$platform
mkdir -p "$folder"

# Install the Debian packages that this machine lacks, or say how to.
need_tools() {
    dpkg --status "$@" &>/dev/null && return
    if ((EUID)); then
        echo "first run: sudo apt-get install --no-install-recommends $*" >&2
        exit 2
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

# Run a function, unless it has already succeeded in this folder.
once() {
    [[ -e $folder/has-$1 ]] && return
    "$1"
    touch "$folder/has-$1"
}

# Install the dependencies in a folder. The other arguments tell pip which wheels to take.
install_wheels() {
    "${PYTHON:-python3}" -m pip install --quiet --upgrade --no-compile --only-binary=:all: \
        --target "$@" numpy numba llvmlite safetensors scipy pytest hypothesis colorama
}

build_extension() {
    make --silent --jobs "$(nproc)" --file tests/platforms/extension.mk FOLDER="$folder" "$@"
}

# These cover the compiled core, every kind of machine code, and the command line. An emulator is
# slow, so `one_in` thins out each test's cases, except in tests/platforms.
selection=(
    tests/platforms tests/core/test_native*.py tests/core/test_floating_point_errors.py
    tests/conformance/test_{cases,ufuncs,reductions,scans,gathers,scatters,masks,writes}.py
    tests/frontend/loops tests/frontend/test_cli.py
    --one-in "$one_in" -k "not test_the_examples_give and not test_the_cache_serves"
)

# Run the selection, or else pytest with the given arguments.
run_tests() {
    (($#)) || set -- "${selection[@]}"
    "$folder/python" -m pytest -q -p no:cacheprovider --require native \
        --only cpu --only cpu-compiled --only cpu-blocks "$@"
}
