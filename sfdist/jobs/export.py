"""`sfdist export`: the GPI policy as a file that runs with no sfdist."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram

from sfdist.agent.graph import PolicyGraph
from sfdist.agent.saved import read_agent
from sfdist.base.errors import InputError, SfdistError
from sfdist.base.extras import import_extra
from sfdist.base.paths import location
from sfdist.config.loading import load
from sfdist.config.schema import ExportConfig
from sfdist.storage import run_folder
from sfdist.tracking.console import say

_TRACED_ROWS, _CHECKED_ROWS = 3, 64
_LEAST_AGREEMENT = 0.9  # rounding may break a tie the other way
Run = Callable[[dict[str, Tensor]], Any]  # from the inputs to the actions


def export(run: str, settings: Sequence[str]) -> None:
    asked = load(ExportConfig, None, settings)
    if asked.out is None or asked.out.suffix not in _FORMATS:
        raise InputError("out: must be a file that ends in .onnx or .pt2, as in out=policy.onnx")
    spec, snapshot = read_agent(location(run).expanduser(), asked.step)
    spec = replace(spec, candidates=asked.gpi.candidates or spec.candidates)
    graph = PolicyGraph(snapshot.to_model(spec)).eval()
    with _quietly():
        content, run_file = _FORMATS[asked.out.suffix](graph)
        _require_same_actions(graph, run_file)
    (out := asked.out.expanduser()).parent.mkdir(parents=True, exist_ok=True)
    run_folder.write_bytes(out, content)
    inputs = graph.examples(1)
    say(f"Wrote {out}, the agent of step {snapshot.env_steps:,}. It takes")
    say(_described(inputs))
    say("and gives")
    say(_described(dict(zip(graph.output_names, _listed(graph(*inputs.values())), strict=True))))


def _as_pt2(graph: PolicyGraph) -> tuple[bytes, Run]:
    torch.export.save(_traced(graph), file := io.BytesIO())
    module = torch.export.load(io.BytesIO(content := file.getvalue())).module()
    return content, lambda inputs: _listed(module(*inputs.values()))[0]


def _as_onnx(graph: PolicyGraph) -> tuple[bytes, Run]:
    _, runtime = (import_extra(name, "onnx") for name in ("onnxscript", "onnxruntime"))
    names: Any = {"input_names": graph.input_names, "output_names": graph.output_names}
    program: Any = torch.onnx.export(_traced(graph), dynamo=True, verbose=False, **names)
    program.rename_axes({program.model.graph.inputs[0].shape[0]: "B"})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # tracebacks, with the paths of this machine
    session = runtime.InferenceSession(content := program.model_proto.SerializeToString())
    return content, lambda inputs: session.run(None, {k: v.numpy() for k, v in inputs.items()})[0]


_FORMATS = {".onnx": _as_onnx, ".pt2": _as_pt2}


def _traced(graph: PolicyGraph) -> ExportedProgram:
    inputs, count = tuple(graph.examples(_TRACED_ROWS).values()), len

    def rows(sized: Sized) -> int:
        return sized.shape[0] if isinstance(sized, Tensor) else count(sized)

    graph(*inputs)  # so that any routes are planned here, and are constants in the graph
    try:
        # Python's own len would fix the size of the batch, in users' networks too.
        with mock.patch("builtins.len", rows), torch.no_grad():
            batch = {0: Dim("B")}
            return torch.export.export(graph, inputs, dynamic_shapes=[(batch,) * count(inputs)])
    except InputError:
        raise
    except Exception as error:
        raise SfdistError(
            "torch.export cannot trace this agent. A network of your own must not branch on its "
            f"inputs' values or on the size of the batch. {error!s:.2000}"
        ) from None


def _require_same_actions(graph: PolicyGraph, run_file: Run) -> None:
    inputs = graph.examples(_CHECKED_ROWS)
    wanted = _listed(graph(*inputs.values()))[0].numpy()
    is_close = np.isclose(np.asarray(run_file(inputs)), wanted, atol=1e-3 * np.ptp(wanted))
    if (share := is_close.reshape(_CHECKED_ROWS, -1).all(1).mean()) < _LEAST_AGREEMENT:
        raise SfdistError(
            f"the exported policy gives the agent's action for only {share:.0%} of some random "
            "inputs, so it was not written. Try the other format"
        )


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters speak of their own workings, and of packages that no policy needs."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _listed(outputs: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (outputs,) if isinstance(outputs, Tensor) else outputs


def _described(tensors: dict[str, Tensor]) -> str:
    return "\n".join(
        f"  {name}: {each.numpy().dtype} [{', '.join(['B', *map(str, each.shape[1:])])}]"
        for name, each in tensors.items()
    )
