"""How CUDA, HIP and OpenCL differ, beyond what is in their own ``.h`` files."""

from typing import NamedTuple

_LEAST_PARAMETER_BYTES = 1024  # that every OpenCL device takes


class Dialect(NamedTuple):
    """One of the family of C.

    Attributes
    ----------
    macros : str
        Defines ``INLINE``, ``KERNEL``, ``GLOBAL``, ``SHARED`` and ``ALIGNED``.
    places : tuple of str
        A thread's number in its block, and the block's two in the grid.
    has_addresses : bool
        Whether an argument can hold pointers. Otherwise each memory is a parameter.
    has_atomics : bool
        Whether threads can update one integer of 64 bits together, as a scatter needs.
    """

    files: tuple[str, ...]
    macros: str
    places: tuple[str, str, str]
    barrier: str
    warp: int
    has_addresses: bool
    has_atomics: bool = False


def fits_in_parameters(argument_bytes: int, memories: int) -> bool:
    """Tell whether an OpenCL kernel takes its argument by value, and not in one more memory."""
    return argument_bytes + 8 * memories <= _LEAST_PARAMETER_BYTES


CUDA = Dialect(
    files=("cuda",),
    macros="""\
#define INLINE __device__ inline
#define KERNEL extern "C" __global__ __launch_bounds__(BLOCK)
#define GLOBAL
#define SHARED __shared__
#define ALIGNED(bytes) __align__(bytes)
""",
    places=("threadIdx.x", "blockIdx.x", "blockIdx.y"),
    barrier="__syncthreads();",
    warp=32,
    has_addresses=True,
    has_atomics=True,
)

# Each device says whether its warps have 32 threads or 64.
HIP = CUDA._replace(files=("cuda", "hip"), warp=64, has_atomics=False)

OPENCL = Dialect(
    files=("opencl",),
    macros="""\
#pragma OPENCL FP_CONTRACT OFF
#define INLINE static inline
#define KERNEL __kernel __attribute__((reqd_work_group_size(BLOCK, 1, 1)))
#define GLOBAL __global
#define SHARED __local
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
""",
    places=("get_local_id(0)", "get_group_id(0)", "get_group_id(1)"),
    barrier="barrier(CLK_LOCAL_MEM_FENCE);",
    warp=1,
    has_addresses=False,
)
