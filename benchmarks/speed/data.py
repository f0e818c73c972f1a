"""The peak memory of a run on a large data set, and how soon one that cannot fit is refused."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from benchmarks.common import parser
from benchmarks.results import Table

RUN = "collectors.count=0 wandb.mode=disabled total_updates=20 features.kind=random features.dim=8"
IMPORTS = "import h5py, sfdist.jobs.train, sfdist.rllib.module, torch._dynamo"
EPISODE = 1000
CASES = {  # rows, and the shape and type of an observation, and whether there are rewards
    "D4RL's sizes, `.hdf5`": (10**7, (17,), np.float32, True),
    "OGBench's ant, `.npz`": (10**7, (29,), np.float32, False),
    "OGBench's point, `.npz`": (10**7, (2,), np.float32, False),
    "Images of 64 by 64, `.npz`": (10**5, (64, 64, 3), np.uint8, False),
    "Images of 64 by 64, `.hdf5`": (10**5, (64, 64, 3), np.uint8, True),
}


def write(path, rows, shape, dtype, has_rewards):
    """As D4RL would, or with no rewards as OGBench. Returns the bytes of the arrays."""
    rng, is_last = np.random.default_rng(0), np.arange(rows) % EPISODE == EPISODE - 1
    arrays = {"actions": rng.random((rows, min(shape[0], 6)), np.float32), "terminals": is_last}
    arrays["observations"] = np.resize(
        (255 * rng.random((997, *shape))).astype(dtype), (rows, *shape)
    )
    if has_rewards:
        arrays |= {"rewards": rng.random(rows, np.float32), "timeouts": is_last}
        arrays["terminals"] = np.zeros(rows, bool)
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return sum(array.nbytes for array in arrays.values())


def python(program, *words, most_bytes=resource.RLIM_INFINITY):
    """The exit code, the seconds and the peak of the resident memory."""
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-c", program, *words],
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (most_bytes, most_bytes)),
    )
    _, status, usage = os.wait4(process.pid, 0)
    return os.waitstatus_to_exitcode(status), time.perf_counter() - began, usage.ru_maxrss * 1024


def train(path, **limit):
    with tempfile.TemporaryDirectory() as run_dir:
        words = "train", *RUN.split(), f"data.path={path}", f"run_dir={run_dir}"
        return python("import sys, sfdist.cli; sys.exit(sfdist.cli.main())", *words, **limit)


def peaks(folder, share):
    table = Table("data", "Data", "Rows", "Size", "Above the imports", "Above a tiny run", "Time")
    imports = python(IMPORTS)[2]
    for name, (rows, *kind) in CASES.items():
        path = folder / f"steps{name.split('`')[1]}"
        write(path, EPISODE, *kind)
        tiny = train(path)[2]
        size = write(path, rows := int(rows * share), *kind)
        code, seconds, peak = train(path)
        assert code == 0
        ratios = (f"{(peak - base) / size:.2f}" for base in (imports, tiny))
        table.row(name, f"{rows:,}", f"{size / 1e6:,.0f} MB", *ratios, f"{seconds:.0f} s")
        if share < 1:
            break


def refusal(folder):
    with h5py.File(path := folder / "large.hdf5", "w") as file:  # never written, so it is small
        file.create_dataset("observations", (10**6, 64, 64, 3), np.uint8, chunks=True)
        file["actions"] = file["terminals"] = np.ones(10**6, bool)
    code, seconds, _ = train(path, most_bytes=8 * 10**9)
    print(f"\n12 GB of images under a limit of 8 GB: exit code {code} after {seconds:.1f} s")


if __name__ == "__main__":
    is_tiny = parser(__doc__, has_tiny=True).parse_args().tiny
    with tempfile.TemporaryDirectory() as scratch:
        peaks(Path(scratch), 1e-3 if is_tiny else 1)
        refusal(Path(scratch))
