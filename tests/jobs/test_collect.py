"""`sfdist collect` where something goes wrong, or is unusual."""

import resource
import signal
import subprocess
import sys

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
import stored
from gymnasium import spaces
from processes import wait_until

from sfdist.base.errors import InputError
from sfdist.jobs.collect import collect


def start(out, steps, **more):
    program = "import sys, sfdist.cli; sys.exit(sfdist.cli.main())"
    words = "collect", "env.id=CartPole-v1", f"out={out}", f"steps={steps}"
    return subprocess.Popen(
        [sys.executable, "-c", program, *words], stderr=subprocess.PIPE, text=True, **more
    )


@pytest.mark.slow
def test_a_full_disk_gives_one_line_and_leaves_nothing(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    (line,) = (process := start(tmp_path, 5000, preexec_fn=limit)).communicate()[1].splitlines()
    assert (process.returncode, list(tmp_path.iterdir())) == (1, [])
    assert line == f"error: out: {tmp_path} could not be written: File too large"


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlasts_a_stop_and_the_next_collection(number, tmp_path):
    with start(tmp_path, 10**9) as process:
        wait_until(lambda: any(tmp_path.glob(".*/main_data.hdf5")))
        with pytest.raises(InputError, match="another process"):
            collect(None, ["env.id=CartPole-v1", f"out={tmp_path}", "steps=5"])
        process.send_signal(number)
    assert len(list(tmp_path.iterdir())) == (number == signal.SIGKILL)
    collect(None, ["env.id=CartPole-v1", f"out={tmp_path}", "steps=5"])
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


class Keyed(gym.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, keys):
        pair = spaces.Tuple([spaces.Discrete(9), spaces.Text(3)])
        self.observation_space = spaces.Dict([(key, pair) for key in keys])

    def reset(self, *, seed=None, options=None):
        return {key: (place, "x") for place, key in enumerate(self.observation_space)}, {}

    def step(self, action):
        return self.reset()[0], 1.0, True, False, {}


gym.register("OddKeys-v0", Keyed)


def test_any_key_is_written_under_a_name_that_can_be_read(tmp_path):
    collect(None, ["env.id=OddKeys-v0", "env.kwargs.keys=[z/arm, 7]", f"out={tmp_path}", "steps=2"])
    seen = minari.MinariDataset(tmp_path / "data")[1].observations
    assert {key: pair[0].tolist() for key, pair in seen.items()} == {"z.arm": [0, 0], "7": [1, 1]}
    assert stored.check(tmp_path).steps == 2
    with pytest.raises(InputError, match="cannot tell the observation's keys"):
        collect(
            None,
            ["env.id=OddKeys-v0", "env.kwargs.keys=[a/b, a.b]", f"out={tmp_path}/b", "steps=2"],
        )


def test_it_does_not_hide_another_data_set(tmp_path):
    folder = stored.write_exorl(tmp_path / "buffer", stored.episodes([3]))
    for out in folder, tmp_path:
        with pytest.raises(InputError, match="holds data already"):
            collect(None, ["env.id=CartPole-v1", f"out={out}", "steps=5"])


def test_a_short_episode_takes_little_room(tmp_path):
    collect("fruit-tree", [f"out={tmp_path}", "steps=600"])
    with h5py.File(path := tmp_path / "data/main_data.hdf5") as file:
        assert np.shape(file["episode_99/rewards"]) == (6, 6)
    assert path.stat().st_size < 100 * 4000
