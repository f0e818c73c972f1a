"""What `state_dict` methods return: JSON values and arrays, nested. Saved with no pickle."""

import json
from typing import Any, BinaryIO

import numpy as np

State = dict[str, Any]
_ARRAY = "$array"


def write_state(state: State, file: BinaryIO) -> None:
    arrays: dict[str, Any] = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        arrays[name := str(len(arrays))] = array
        return {_ARRAY: name}

    outline = json.dumps(state, default=set_aside).encode()
    np.savez(file, allow_pickle=False, outline=np.frombuffer(outline, np.uint8), **arrays)


def read_state(file: BinaryIO) -> State:
    with np.load(file) as arrays:
        return json.loads(
            arrays["outline"].tobytes(),
            object_hook=lambda entry: arrays[entry[_ARRAY]] if _ARRAY in entry else entry,
        )
