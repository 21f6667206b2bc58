"""Every kind of machine code is made on this platform, and NumPy stands in wherever it is not."""

import numpy as np
import pytest
from support import N, run_interpreter, steps_for

import arrayproto as ap
from arrayproto.common import compiled
from arrayproto.core.handle import backend_of, storage_of

ALL_KINDS_OF_CODE = """
import gc, sys, threading, warnings
import numpy as np, arrayproto as ap
from arrayproto.common import limits
from arrayproto.core import tape
from arrayproto.frontend.loops.machine_code import MachineCode
from arrayproto.ops.host.contraction import contracted
from arrayproto.runtime.cpu import contraction, launch, llvm

limits.COMPILE_SECONDS = limits.LOAD_LLVM_SECONDS = 0
limits.HOT_LOOP_SECONDS = limits.LOOP_COMPILE_SECONDS = 0
ap.config(use_cache=False)
exec(sys.argv[1])


def kernels():
    a = np.linspace(0, 1, 10**6)
    x = ap.wrap(a, "cpu")
    assert np.allclose(np.asarray(np.sin(x) * 2), np.sin(a) * 2)
    x[1:] += x[:-1]
    assert x[-1] == a[-1] + a[-2]
    return launch.machine_code.cache_info().currsize > 0


def on_the_tape():
    x = ap.wrap(np.ones(20_000), "cpu")
    for _ in range(20):
        assert (x * 2 + x)[5] == 3
        for thread in threading.enumerate():
            if thread.name == "arrayproto compiler":
                thread.join()
    return any(any(state[:8]) for state in tape.KERNELS.values())


def triangle(x):
    for i in range(1, len(x)):
        x[i] = x[i - 1] + i
    return x[-1]


def loops():
    accelerated = ap.accelerate(device="cpu")(triangle)
    assert accelerated(np.zeros(5000)) == 4999 * 2500
    return any(x.address for x in gc.get_objects() if type(x) is MachineCode)


def products():
    a, b = np.arange(6000).reshape(2, 30, 100) % 7, np.arange(4000).reshape(2, 20, 100) % 5 - 2
    floats = a.astype("f"), b.astype("f")
    words = (a + 128).astype("B").view("i"), b.astype("b").view("i")
    for left, right in floats, words:
        if contraction.has_kernels(left.dtype):
            assert np.array_equal(contracted(ap.wrap(left, "cpu"), 1, right.mT), a @ b.mT)


with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    warnings.filterwarnings("ignore", ".*accelerated nothing")
    print(kernels(), on_the_tape(), loops())
    products()
for warning in caught:
    print(warning.message)
"""


def run_all_kinds(folder, obstacle=""):
    (script := folder / "script.py").write_text(ALL_KINDS_OF_CODE)
    done = run_interpreter(script, obstacle)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_every_kind_of_code_is_compiled(tmp_path):
    assert run_all_kinds(tmp_path) == [f"True {compiled.IS_ON} {compiled.IS_ON}"]


@pytest.mark.parametrize(
    ("obstacle", "error"),
    [
        ("sys.modules['llvmlite'] = None", "ModuleNotFoundError"),
        ("llvm.Toolchain.compile = lambda *args: b'no object file'", "RuntimeError"),
    ],
    ids=["no LLVM", "the linker fails"],
)
def test_whatever_stops_a_compile_numpy_goes_on_with_one_warning(obstacle, error, tmp_path):
    outcome, warning = run_all_kinds(tmp_path, obstacle)
    assert outcome == "False False False"
    assert warning.startswith(f"arrayproto could not compile, so that work runs in NumPy: {error}")


def test_kernels_compile_for_apple_silicon():
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple("arm64-apple-darwin")
    machine = target.create_target_machine("apple-m1", reloc="pic", codemodel="small")
    x = ap.wrap(np.ones((2 * N // 300, 300)), "cpu")
    results = (
        np.where(x > 0, np.sin(x), np.exp(x)).astype("e"),
        np.maximum(x[:, ::2], 0).astype("B").T.copy(),
        x - x.max(1, keepdims=True),
        (x * 1j).sum(0) * np.ones((len(x), 1)),
    )
    backend = backend_of(x)
    steps = steps_for([storage_of(result).value for result in results], backend)
    assert len(steps) > 2
    for step in steps:
        with binding.parse_assembly(backend.source(step)) as module:
            assert machine.emit_object(module)[:8].hex() == "cffaedfe0c000001"  # Mach-O, arm64
