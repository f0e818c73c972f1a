"""What `state_dict` methods return: JSON values and arrays, nested. Saved with no pickle."""

import io
import json
from typing import Any

import numpy as np

State = dict[str, Any]
_ARRAY = "$array"


def to_bytes(state: State) -> bytes:
    arrays: dict[str, Any] = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        arrays[name := str(len(arrays))] = array
        return {_ARRAY: name}

    outline = json.dumps(state, default=set_aside).encode()
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, outline=np.frombuffer(outline, np.uint8), **arrays)
    return file.getvalue()


def from_bytes(content: bytes) -> State:
    with np.load(io.BytesIO(content)) as arrays:
        return json.loads(
            arrays["outline"].tobytes(),
            object_hook=lambda entry: arrays[entry[_ARRAY]] if _ARRAY in entry else entry,
        )
