"""Fit a linear model to a .npy file that need not fit in memory, on a cluster of Dask workers."""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster

import arrayproto as ap

EFFECTS = np.array([3.0, -2.0, 0.0, 0.5])


def fit(table):
    """Return the effect of each column on the last one, and the residuals. This is plain NumPy."""
    centred = table - table.mean(axis=0)
    features, outcome = centred[:, :-1], centred[:, -1]
    effects = np.linalg.lstsq(features, outcome)[0]
    return effects, outcome - features @ effects


def write_sample(path, rows):
    """Write a table whose last column follows from the others, with some noise."""
    rng = np.random.default_rng(0)
    features = rng.normal(10, 2, (rows, len(EFFECTS)))
    np.save(path, np.column_stack([features, features @ EFFECTS + rng.normal(0, 0.1, rows)]))


def main():
    """Run the fit."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", type=Path, help="a .npy table (default: a sample)")
    parser.add_argument("--scheduler", help="its address (default: two local workers)")
    parser.add_argument("--output", type=Path, default=Path("residuals.npy"))
    options = parser.parse_args()
    with ExitStack() as stack:
        table, client = options.table, options.scheduler
        if table is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=options.output.parent))
            write_sample(table := Path(folder, "sample.npy"), rows=1_000_000)
            print("true effects:  ", EFFECTS)
        if client is None:
            cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
            client = stack.enter_context(Client(stack.enter_context(cluster)))
        try:
            x = ap.DistributedNdarray.from_npy(table, ap.DistributedConfig(client=client))
        except (OSError, ValueError, ap.ArrayProtoError) as error:
            sys.exit(str(error))
        if x.ndim != 2 or x.shape[1] < 2 or x.dtype.kind not in "iuf":
            sys.exit(f"{table} must hold a table of numbers, not {x.dtype}{list(x.shape)}")
        effects, residuals = fit(x)
        residuals.to_npy(options.output)
        print("fitted effects:", np.round(np.asarray(effects), 2) + 0.0)
        print(f"{len(x.layout[0])} chunks; the residuals are in {options.output}")


if __name__ == "__main__":
    main()
