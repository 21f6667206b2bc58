"""Compile LLVM text for this processor and load the result. LLVM is imported at first use."""

import itertools
import sys
from collections.abc import Iterable
from enum import Enum
from functools import cache
from typing import NamedTuple

from arrayproto.common import hooks, process
from arrayproto.jit import cache as disk

_library_numbers = itertools.count()


class Processor(NamedTuple):
    """What kernels may assume about this machine."""

    vector_bytes: int
    has_fma: bool
    has_half: bool
    has_byte_products: bool = False


class _Linking(NamedTuple):
    """How machine code is addressed, and which of LLVM's linkers loads it."""

    code_model: str
    relocations: str
    uses_jit_link: bool


# JITLink keeps a kernel's code and constants together. The older linker maps them apart, and would
# abort the process if they were over 2 GiB from each other. Windows has only that one, so there all
# addresses have 64 bits. With this name for that model, llvmlite also writes ELF in place of COFF.
_LINKING = (
    _Linking("jitdefault", "static", uses_jit_link=False)
    if sys.platform == "win32"
    else _Linking("small", "pic", uses_jit_link=True)
)


class Effort(Enum):
    """How hard LLVM works on a module. The value is part of its key in the cache."""

    LEAST = "least\n"  # It takes a tenth of the time of the last, for code several times slower.
    AS_WRITTEN = ""  # The instructions are chosen already, and only need good registers.
    FULL = "full\n"


class Code:
    """The address of a compiled function, valid while this object lives.

    Attributes
    ----------
    is_final : bool
        Whether the address is going to stay.
    """

    is_final = True

    def __init__(self, address: int, library: object) -> None:
        self.address, self.library = address, library

    def expect(self, work: int) -> None:
        """Note that the function is about to do some work."""


class Toolchain:
    """LLVM, set up for this processor."""

    @hooks.compiling("loading LLVM", "cpu")
    def __init__(self) -> None:
        import llvmlite
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        name, features = binding.get_host_cpu_name(), binding.get_host_cpu_features()
        target = binding.Target.from_triple(binding.get_process_triple())
        # On AMD's processors, separate stores are several times as fast as a scatter instruction.
        tuning = ",+prefer-no-scatter" if name.startswith("znver") else ""
        options = {
            "cpu": name,
            "features": features.flatten() + tuning,
            "reloc": _LINKING.relocations,
            "codemodel": _LINKING.code_model,
            "jit": True,
        }
        self._binding = binding
        self._machine = target.create_target_machine(opt=2, **options)
        self._hasty = target.create_target_machine(opt=0, **options)
        self._linker = binding.create_lljit_compiler(
            self._machine, use_jit_link=_LINKING.uses_jit_link, suppress_errors=True
        )
        process.page_out_code("libllvmlite")  # Loading touches 30 MB that compiling does not need.
        self.identity = f"{llvmlite.__version__} {target.triple} {name} {options['features']}\n"
        vector_bytes = 64 if features.get("avx512bw") else 32 if features.get("avx2") else 16
        # Only x86 lists these two as features; other processors that run NumPy always have them.
        has_fma, has_half = features.get("fma", True), features.get("f16c", True)
        has_byte_products = features.get("avx512vnni" if vector_bytes == 64 else "avxvnni", False)
        self.processor = Processor(vector_bytes, has_fma, has_half, has_byte_products)

    @hooks.compiling("LLVM", "cpu")
    def load(
        self,
        source: str,
        use_cache: bool,
        imports: Iterable[tuple[str, int]] = (),
        effort: Effort = Effort.AS_WRITTEN,
    ) -> Code:
        """Return the symbol ``kernel`` of a module. `imports` are names with their addresses."""
        machine_code = disk.load(self._key(source, effort)) if use_cache else None
        if machine_code is None:
            machine_code = self.compile(source, effort)
            if use_cache:
                disk.save(self._key(source, effort), machine_code)
        builder = self._binding.JITLibraryBuilder().add_object_img(machine_code)
        for name, address in imports:
            builder.import_symbol(name, address)
        builder.add_current_process().export_symbol("kernel")
        library = builder.link(self._linker, f"kernel{next(_library_numbers)}")
        return Code(library["kernel"], library)

    def _key(self, source: str, effort: Effort) -> str:
        return self.identity + effort.value + source

    def is_cached(self, source: str, effort: Effort) -> bool:
        """Tell whether the machine code for a module is on disk."""
        return disk.load(self._key(source, effort)) is not None

    def compile(self, source: str, effort: Effort = Effort.AS_WRITTEN) -> bytes:
        """Return the object file for a module."""
        binding, machine = self._binding, self._hasty if effort is Effort.LEAST else self._machine
        # A context of its own frees the module's constants and types along with it.
        with binding.create_context() as context, binding.parse_assembly(source, context) as module:
            module.data_layout = str(machine.target_data)
            builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options())
            if effort is Effort.FULL:
                builder.getFunctionPassManager().run(module.get_function("kernel"), builder)
            elif effort is Effort.AS_WRITTEN:
                passes = binding.create_new_module_pass_manager()
                passes.add_sroa_pass()  # turns the renderer's variables into registers
                passes.run(module, builder)
            return bytes(machine.emit_object(module))


@cache
def toolchain() -> Toolchain:
    """Return the process's toolchain."""
    return Toolchain()
