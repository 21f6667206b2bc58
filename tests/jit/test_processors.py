"""Kernels for processors with narrower vectors than this one's."""

import platform
from pathlib import Path

import pytest
from support import run_python

AS_OLDER_PROCESSOR = """
    import sys
    from llvmlite import binding
    features = binding.get_host_cpu_features()
    for name in features:
        features[name] &= name in sys.argv[1].split()
    binding.get_host_cpu_features, binding.get_host_cpu_name = lambda: features, lambda: "x86-64"

    import numpy as np, arrayproto as ap
    from conformance.programs import Program
    from support import COMPILED, EVERYTHING_LAZY, QUICKLY_COMPILED, TINY_CHUNKS, check, tuned
    from arrayproto.runtime.cpu.launch import machine_code
    for tier in (QUICKLY_COMPILED, COMPILED):
        machine_code.cache_clear()
        with tuned(tier | EVERYTHING_LAZY | TINY_CHUNKS):
            for seed in range(40):
                Program(seed, ap.wrap).run(30)
            data = np.arange(999) / 7
            check(lambda x: (np.sin(x), np.rint(x), np.ceil(x)), ap.wrap, data, ulps=2)
    print("agrees")
"""
BASELINE = "64bit cmov cx8 fxsr mmx sse sse2"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 features")
@pytest.mark.parametrize(
    "extra", ["", "sse3 ssse3 sse4.1 sse4.2 avx avx2 fma f16c"], ids=["SSE2", "AVX2"]
)
def test_random_programs(extra):
    output = run_python(AS_OLDER_PROCESSOR, f"{BASELINE} {extra}", cwd=Path(__file__).parents[1])
    assert output == "agrees\n"


@pytest.mark.parametrize("dtypes", ["ld", "hf"])
def test_comparing_with_what_llvm_finds_to_be_constant(dtypes):
    program = """
        import sys, numpy as np, arrayproto as ap
        from support import COMPILED, N, check, tuned

        def compare(j, y):
            zeros = (j - j).astype(y.dtype)
            chosen = np.where((y > y * y) & (zeros == j - j), y, -y)
            return np.maximum(j - j, y), np.clip(y, j ^ j, y).max(), chosen

        with tuned(COMPILED):
            j, y = np.arange(N).astype(sys.argv[1][0]), np.linspace(-2, 2, N, dtype=sys.argv[1][1])
            check(compare, ap.JITEnabledArray, j, y)
        print("agrees")
    """
    assert run_python(program, dtypes, cwd=Path(__file__).parents[1]) == "agrees\n"
