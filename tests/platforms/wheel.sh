#!/usr/bin/env bash
# Builds the sdist and a manylinux wheel into dist/, and then installs the project in each way that
# a user might. Only what is committed counts.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$root/build/wheel
rm -rf "$work" && mkdir -p "$work" && cd "$work"
unset PYTHONPATH

"${PYTHON:-python3}" -m venv environment
PATH=$work/environment/bin:$PATH
pip install --quiet auditwheel build mypy patchelf 'pyright[nodejs]' twine

git clone --quiet "$root" source
ARRAYPROTO_REQUIRE_NATIVE=1 python -m build --outdir built source >build.log
auditwheel repair --wheel-dir repaired built/*.whl
twine check --strict built/*.tar.gz repaired/*.whl
mkdir -p "$root/dist" && cp built/*.tar.gz repaired/*.whl "$root/dist"

# The arguments are the compiler, what to install, and what `arrayproto info` should say of the core.
check() {
    pip uninstall --quiet --yes arrayproto 2>/dev/null
    CC=$1 pip install --quiet --no-cache-dir "$2"
    arrayproto info >info.txt
    grep "compiled core: $3" info.txt
    python -W ignore -m doctest source/README.md
}
check cc "git+file://$root" ready
check no-compiler "git+file://$root" ".*install a C compiler"
check no-compiler built/*.tar.gz ".*install a C compiler"
check no-compiler repaired/*.whl ready

cp source/tests/platforms/typed_program.py .
python typed_program.py
mypy --config-file= --strict typed_program.py
echo '{}' >pyrightconfig.json
pyright typed_program.py
