#!/usr/bin/env bash
# Tests the core on arm64 Linux, under qemu. Arguments go to pytest, in place of the usual selection.
platform=arm64 one_in=40
source "$(dirname "$0")/common.sh"
root=$folder/root

# This apt has lists and a record of its own, so the machine's packages are left as they are.
interpreter() {
    mkdir -p "$folder"/apt/{lists,archives}/partial
    touch "$folder/apt/status"
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State="$folder/apt" -o Dir::State::status="$folder/apt/status"
        -o Dir::Cache="$folder/apt" -o APT::Sandbox::User="$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends \
        python3-minimal libpython3-dev libstdc++6 libgomp1
    for package in "$folder"/apt/archives/*.deb; do
        dpkg --extract "$package" "$root"
    done
}

packages() {
    install_wheels "$root/usr/lib/python3/dist-packages" --python-version "$version" \
        --platform=manylinux{2014,_2_27,_2_28}_aarch64
}

need_tools qemu-user-static gcc-aarch64-linux-gnu libc6-dev-arm64-cross
once interpreter
version=$(readlink "$root/usr/bin/python3" | sed s/python//)
once packages

# Python takes this script for its own executable, so that its children are emulated too.
cat >"$folder/python" <<END
#!/bin/sh
export PYTHONHOME="$root/usr" PYTHONPATH="\${PYTHONPATH:+\$PYTHONPATH:}$PWD"
unset PYTHONDONTWRITEBYTECODE
exec qemu-aarch64-static -cpu neoverse-n1 -L "$root" -0 "$folder/python" "$root/usr/bin/python3" "\$@"
END
chmod +x "$folder/python"

build_extension SUFFIX="cpython-${version/./}-aarch64-linux-gnu.so" CC=aarch64-linux-gnu-gcc \
    CFLAGS="-fPIC -isystem $root/usr/include/python$version -idirafter $root/usr/include \
        -isystem $root/usr/lib/python3/dist-packages/numpy/_core/include"
run_tests "$@"
