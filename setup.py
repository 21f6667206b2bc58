"""Builds the compiled core. Without a C compiler the package installs all the same."""

import os
import sys
from glob import glob

import numpy
from setuptools import Extension, setup

# Setting CFLAGS drops Python's own level of optimisation, so we give one unless they name theirs.
LEVEL = [] if any(flag.startswith("-O") for flag in os.getenv("CFLAGS", "").split()) else ["-O3"]
# The loops run over a few axes, where vectors only cost time.
GCC_FLAGS = ["-std=c11", *LEVEL, "-fvisibility=hidden", "-fno-tree-vectorize"]
MSVC_FLAGS = ["/std:c11", "/experimental:c11atomics"]

native = Extension(
    "arrayproto.common._native",
    sources=sorted(glob("arrayproto/common/native/**/*.c", recursive=True)),
    depends=sorted(glob("arrayproto/common/native/**/*.h", recursive=True)),
    include_dirs=[numpy.get_include()],
    extra_compile_args=MSVC_FLAGS if sys.platform == "win32" else GCC_FLAGS,
    optional=not os.environ.get("ARRAYPROTO_REQUIRE_NATIVE"),  # A published wheel must have it.
)

setup(ext_modules=[native])
