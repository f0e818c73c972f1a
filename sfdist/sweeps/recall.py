"""Passes a signal on from the sweep to its trials, which may be on any node."""

import secrets

from ray.experimental import internal_kv


class Recall:
    def __init__(self) -> None:
        self._key = f"sfdist recall {secrets.token_hex(8)}".encode()

    def sound(self) -> None:
        internal_kv._internal_kv_put(self._key, b"")

    def is_sounded(self) -> bool:
        return internal_kv._internal_kv_exists(self._key)
