"""Branches on a batch's values, in a form that an exported graph can hold."""

import torch
from torch import Tensor


def may_be_any(flags: Tensor) -> bool:
    """Whether to do work that only these rows need. An exported graph always does it."""
    return torch.compiler.is_exporting() or bool(flags.any())
