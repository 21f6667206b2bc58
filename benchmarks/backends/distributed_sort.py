"""Sort a file that is several times as large as the memory of all the workers together.

Run it with ``python -m benchmarks.backends.distributed_sort``. It needs disk space for about four
copies of the file, in the folder for temporary files.
"""

import argparse
import tempfile
import time
from pathlib import Path

import dask
import numpy as np
from distributed import Client, LocalCluster

import arrayproto as ap

STEP = 2**22

# A task's own arrays are a large share of so small a worker, so it has to spill early.
SPILLING = {"distributed.worker.memory.target": 0.25, "distributed.worker.memory.spill": 0.6}


def write_input(path: Path, size: int) -> None:
    """Write random numbers, of which a fifth are one value and a tenth are NaN."""
    rng, values = np.random.default_rng(0), np.lib.format.open_memmap(path, "w+", float, (size,))
    for start in range(0, size, STEP):
        part = rng.random(min(STEP, size - start))
        part[::5], part[1::10] = 0.5, np.nan
        values[start : start + STEP] = part


def fingerprint(path: Path) -> tuple[int, int]:
    """Return a file's length, and a hash of its values that does not depend on their order."""
    values, total = np.load(path, "r"), 0
    for start in range(0, len(values), STEP):
        bits = np.nan_to_num(values[start : start + STEP], nan=2.0).view(np.uint64)
        total += int((bits * (bits >> 29)).sum())
    return len(values), total % 2**64


def is_sorted(path: Path) -> bool:
    """Tell whether a file's values are in order, with the NaNs last."""
    values = np.load(path, "r")
    parts = (values[start : start + STEP + 1] for start in range(0, len(values), STEP))
    return all(((part[:-1] <= part[1:]) | np.isnan(part[1:])).all() for part in parts)


def peak_megabytes() -> float:
    """Return the most memory that this process has had, on Linux."""
    (line,) = (x for x in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in x)
    return int(line.split()[1]) * 1024 / 1e6


def main() -> None:
    """Run the sort, check it, and print the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file-mb", type=int, default=3200)
    parser.add_argument("--worker-mb", type=int, default=400)
    parser.add_argument("--chunk-mb", type=int, default=64)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, dask.config.set(SPILLING):
        source, target = Path(folder, "in.npy"), Path(folder, "out.npy")
        write_input(source, options.file_mb * 10**6 // 8)
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=options.worker_mb * 10**6,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=folder,
            silence_logs=40,
        )
        with cluster, Client(cluster) as client:
            config = ap.DistributedConfig(chunks=options.chunk_mb * 10**6 // 8, gather_limit=0)
            workers, start = set(client.nthreads()), time.perf_counter()
            np.sort(ap.DistributedNdarray.from_npy(source, config)).to_npy(target)
            seconds, peaks = time.perf_counter() - start, client.run(peak_megabytes)
        print(f"sorted {options.file_mb} MB on 2 x {options.worker_mb} MB in {seconds:.0f} s")
        print("the workers' peak memory:", ", ".join(f"{mb:.0f} MB" for mb in peaks.values()))
        print("workers restarted:", len(workers - set(peaks)))
        if not is_sorted(target) or fingerprint(target) != fingerprint(source):
            raise SystemExit("the result is wrong")
        print("the result is right")


if __name__ == "__main__":
    main()
