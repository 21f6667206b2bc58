#!/usr/bin/env bash
# Tests the core on Windows, under Wine. Arguments go to pytest, in place of the usual selection.
platform=windows one_in=6
source "$(dirname "$0")/common.sh"
root=$folder/root
mingw=x86_64-w64-mingw32

interpreter() {
    CONDA_PKGS_DIRS=$folder/downloads micromamba create --quiet --yes --prefix "$root" \
        --platform win-64 --override-channels --channel conda-forge python=3.12
    rm "$root/DLLs/_wmi.pyd" # Wine 8 aborts in it, and Python does without.
}

packages() {
    install_wheels "$root/Lib/site-packages" --python-version 3.12 --platform win_amd64
}

# MinGW would otherwise link in mathematical functions of its own, whose bits are not Python's.
runtime() {
    $mingw-gcc -dumpspecs | sed s/-lmsvcrt/-lucrt/g >"$folder/specs"
    $mingw-objdump -p "$root/ucrtbase.dll" |
        sed -nE '1s/.*/EXPORTS/p; s/^\s+\[ *[0-9]+\].* ([a-z][a-z0-9]*)$/\1/p' >"$folder/ucrtbase.def"
    $mingw-dlltool --input-def "$folder/ucrtbase.def" --dllname ucrtbase.dll \
        --temp-prefix "$folder/ucrtbase" --output-lib "$folder/ucrtbase.a"
}

need_tools wine wine64 gcc-mingw-w64-x86-64-win32
once interpreter
once packages
once runtime

# Microsoft's own C runtime comes with the interpreter, and is used in place of Wine's.
cat >"$folder/python" <<END
#!/bin/sh
export WINEPREFIX="$folder/wine" WINEPATH="$root/Library/bin" WINEDEBUG=-all
export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree=;mshtml=" PYTHONPATH="Z:$PWD"
unset PYTHONDONTWRITEBYTECODE
exec wine "$root/python.exe" "\$@" </dev/null
END
chmod +x "$folder/python"

# Python and NumPy are built with MSVC, so the core takes its long double and its C runtime.
build_extension SUFFIX=cp312-win_amd64.pyd CC="$mingw-gcc -specs=$folder/specs" \
    CFLAGS="-D_UCRT -DMS_WIN64 -mlong-double-64 -isystem tests/platforms/ucrt -isystem $root/include \
        -isystem $root/Lib/site-packages/numpy/_core/include" \
    LDFLAGS="-static-libgcc $root/python312.dll $folder/ucrtbase.a"

# Python cannot start under Wine if its output is a file that is open for appending.
run_tests "$@" 2>&1 | cat
