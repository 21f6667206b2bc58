"""The backend for a GPU that has only our own kernels, and may lack some of those."""

import math
from collections.abc import Sequence

from arrayproto.common import limits
from arrayproto.common.errors import UnsupportedError
from arrayproto.common.locking import LOCK
from arrayproto.jit.ir.buffer import Buffer
from arrayproto.jit.ir.layout import Strides
from arrayproto.jit.ir.ops import DType
from arrayproto.jit.kernel import Step
from arrayproto.jit.render.gpu import product
from arrayproto.runtime.base import Arguments, Overwrite, Scope
from arrayproto.runtime.gpu import on_host
from arrayproto.runtime.gpu.backend import GpuBackend, GpuOptions
from arrayproto.runtime.gpu.pool import Driver, DriverPool, PooledBuffer, pool_for
from arrayproto.runtime.gpu.tiles import ceiling

_BUSY_RESULTS = 2**22  # from this size of result, even large tiles keep a large GPU busy


class PortableBackend(GpuBackend):
    """Kernels through OpenCL or WebGPU."""

    pool: DriverPool
    library = Scope.PORTABLE, Scope.REMOTE

    def __init__(self, config: GpuOptions, gpu: Driver) -> None:
        super().__init__(config, gpu, pool_for(gpu, config.memory_fraction))

    def allocate(self, nbytes: int) -> PooledBuffer:
        """Return an uninitialised buffer from the pool."""
        return PooledBuffer(self.pool, nbytes)

    def run(self, step: Step, arguments: Arguments, overwrite: Overwrite | None) -> int:
        """Start a step. A GPU keeps no floating-point status, so that is always zero."""
        with LOCK:
            try:
                self._start(step, arguments, overwrite)
            except UnsupportedError as error:
                on_host.run(self, step, arguments, overwrite, str(error))
            if not self.config.async_ops:
                self.gpu.wait()
        return 0

    def multiply(
        self,
        dtype: DType,
        extents: tuple[int, int, int, int],
        factors: Sequence[tuple[Buffer, int, Strides]],
        result: Buffer,
    ) -> None:
        """Start a product of stacks of matrices into a dense result, or raise `UnsupportedError`.

        `extents` holds the number of matrices, of rows, of columns, and the inner length. Each
        factor is a buffer, an offset, and strides along the stack, its outer axis and the inner.
        """
        count, *outer, inner = extents
        buffers = [*(buffer for buffer, _, _ in factors), result]
        is_large = count * math.prod(outer) >= _BUSY_RESULTS and min(outer) > 64
        left, right = (abs(strides[2]) <= abs(strides[1]) for _, _, strides in factors)
        is_wide = max(b.nbytes for b in buffers) >= limits.WIDE_INDEX_SIZE * dtype.itemsize
        side = 8 if is_large and dtype.itemsize <= 4 else 4
        variant = product.Product(dtype, side, (left, right), is_wide)
        known = {"count": count, "inner": inner}
        for n, (extent, (_, _, strides)) in enumerate(zip(outer, factors, strict=True)):
            known |= {f"outer{n}": extent, f"tiles{n}": ceiling(extent, variant.tile)}
            axes = zip(("layer", "outer", "inner"), strides, strict=True)
            known |= {f"{axis}_stride{n}": stride for axis, stride in axes}
        places = [*((buffer, offset) for buffer, offset, _ in factors), (result, 0)]
        blocks = count * known["tiles0"] * known["tiles1"]
        self.start_kernel(
            product.render, variant, places, known, (blocks, variant.block), (), inner
        )
