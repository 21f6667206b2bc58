"""Thresholds that depend on the machine, or that several modules share.

They trade overhead against fusion. Those that cut a sum into parts can change its last bits.
"""

# Elements from which operations are recorded in the graph. Below this, Python's share of that
# outweighs what threads and wider fusion save.
LAZY_SIZE = 2**18

# Elements from which the compiled core defers operations, so that those of an expression fuse.
DEFERRED_SIZE = 2**9

# Elements of such an expression that repay each thread that shares it.
SHARE_SIZE = 2**13

# Elements. An operation that runs at once, with nothing to fuse, repays a launch from here on.
LAUNCH_SIZE = 2**18


class OffHost:
    """The two sizes above for data outside main memory, where NumPy is never the cheaper way."""

    LAZY_SIZE = LAUNCH_SIZE = 0


# Elements from which an array that another library returns is wrapped.
RETURNED_SIZE = 2**12

# Bytes that a fallback may bring to the host without a warning.
QUIET_FALLBACK_BYTES = 2**20

# Memory that others can write is copied, instead of read at once, when the result of the
# operation has this many times its elements.
SNAPSHOT_RATIO = 8

# A pending graph is evaluated when it grows past one of these.
MAX_DEPTH = 96
MAX_NODES = 512
MAX_OPERANDS = 64
MAX_RETAINED_BYTES = 2**24  # of inputs that nothing else keeps alive, and twice the result

# Pending results at a time. Past this the oldest is evaluated.
MAX_PENDING = 256

# Batches of writes that wait at a time. Past this the oldest is committed.
MAX_WAITING_BATCHES = 16

# Seconds that NumPy may spend on a kernel, over all its runs, before compiling it is cheaper.
COMPILE_SECONDS = 0.003

# The same for loading LLVM, over all kernels.
LOAD_LLVM_SECONDS = 0.02

# Units of work that a kernel does as quickly made code, before better code is made. With none, it
# starts with that.
OPTIMISED_WORK = 2**23

# Seconds in the interpreter from which one of the user's loops is looked at, and that it has to
# take in all to repay compiling it. With none, every loop is compiled at once.
HOT_LOOP_SECONDS = 0.002
LOOP_COMPILE_SECONDS = 0.005

# Operations that a compiled loop runs between two stops for signals and other threads.
LOOP_FUEL = 2**21

# Operations that it runs, for each line of its LLVM text, before that is compiled with full effort.
FUEL_PER_OPTIMISED_LINE = 300

# Operations that it may lose on stops for the interpreter before it is given up.
MOST_LOOP_DEBT = 2**17

# Units of work in one of its statements that repay each thread that shares it.
SHARE_WORK = 2**13

# Elements in a block that NumPy evaluates without leaving the cache.
BLOCK_SIZE = 2**15

# Units of work (elements times operation costs) that repay handing a chunk to another thread.
CHUNK_WORK = 2**18

# Bytes of an overlapping store that are held back at a time.
SLAB_BYTES = 2**17

# Bytes of an array from which consecutive stencil steps run tile by tile, and those of a tile.
CHAIN_BYTES = 2**21
WAVE_BYTES = 2**16

# Bytes of spare memory that such steps use before they go over the array in several rounds.
WINDOW_BYTES = 2**22

# Outputs of this many bytes are written past the cache, which they would only flush.
STREAM_BYTES = 2**23

# Bytes that go to or from a GPU through one block of pinned memory, and that repay a thread.
TRANSFER_BYTES = 2**22

# The most bytes that a GPU sets aside for an upload to land in while kernels run.
LANDING_BYTES = 2**30

# Elements up to which a statement on a GPU runs as flat kernels, since planning would take longer
# than it saves. With none, the compiled core starts no kernels at all.
DIRECT_SIZE = 2**22

# Elements up to which a write there does not wait, if one flat kernel can do it.
DIRECT_WRITE_SIZE = 2**24

# Elements of an index or a table on a GPU up to which it is checked on the host, not by kernels.
READ_WHOLE_SIZE = 2**14

# Bytes of an array on a GPU from which consecutive stencil steps run as one kernel.
GPU_CHAIN_BYTES = 2**24

# Multiplications up to which a product of matrices on a GPU is a sum, and not a library call.
SUMMED_PRODUCT_SIZE = 2**20

# Elements from which a GPU kernel counts in 64 bits, with a margin for its idle threads.
WIDE_INDEX_SIZE = 2**31 - 2**20

# Blocks of threads that keep a large GPU busy. It is fixed so that sums round alike on every card.
BUSY_BLOCKS = 4096

# Lines from which a GPU scans each with one thread, in order. Fewer would leave it idle.
FEWEST_GPU_LINES = 2**10

# From this many multiplications, a layer's product has a kernel of its own on the CPU.
CONTRACTION_SIZE = 2**21

# Elements of a narrow matrix that are widened at a time for a product: on the CPU, and elsewhere.
PANEL_SIZE = 2**22
REMOTE_PANEL_SIZE = 2**26

# Bytes of a distributed chunk: enough to repay a task, and few enough that many fit in memory.
SMALLEST_CHUNK_BYTES = 2**20
LARGEST_CHUNK_BYTES = 2**26

# Bytes that may travel inside a task's description, or whole when only part of them is needed.
LITERAL_BYTES = 2**16

# Steps that one task may run on its band of rows.
MAX_STEPS_IN_A_TASK = 128

# Evaluations whose tasks may wait to start, so that results which die meanwhile need none.
MAX_UNSTARTED = 8

# Tasks in a chain behind a chunk, after which it is saved so that they can be forgotten.
MAX_LINEAGE = 64

# Seconds of work that stay on the CPU with no estimates made: those and a launch take as long.
BRIEF_SECONDS = 1e-4

# Seconds of work on the CPU that repay starting CUDA.
GPU_START_SECONDS = 1.0

# Seconds of one kind of work on the CPU that repay measuring it on another device, or a cluster.
CALIBRATION_SECONDS = 0.1
CLUSTER_CALIBRATION_SECONDS = 3.0

# Seconds charged for a new GPU kernel: a tenth of NVRTC's, since later runs find it on disk.
GPU_COMPILE_SECONDS = 0.01

# Seconds for which `AutoDevice` avoids a device that has run out of memory, or failed otherwise.
FULL_SECONDS = 2.0
FAULT_SECONDS = 60.0
