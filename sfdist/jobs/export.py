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
from torch.fx import GraphModule

from sfdist.agent.graph import PolicyGraph
from sfdist.agent.model import Model
from sfdist.agent.saved import read_agent
from sfdist.base.errors import InputError, SfdistError
from sfdist.base.extras import import_extra
from sfdist.base.paths import file_to_write, location
from sfdist.config.commands import ExportConfig
from sfdist.config.loading import load
from sfdist.data.tensors import mask_tensor, to_tensors
from sfdist.jobs.export_metadata import metadata, w_for
from sfdist.storage import run_folder
from sfdist.storage.ownership import require_replaceable
from sfdist.tracking.console import say
from sfdist.training.seen import seen_observations

_TRACED_ROWS, _CHECKED_ROWS, _CHECKED_STEPS = 3, 128, 3
_LEAST_AGREEMENT = 0.95  # rounding may break a tie the other way
Run = Callable[[dict[str, Tensor]], Sequence[Any]]  # from the inputs to the outputs


def export(run: str, settings: Sequence[str]) -> None:
    asked = load(ExportConfig, None, settings)
    require_replaceable(out := file_to_write(asked.out, *_FORMATS))
    spec, snapshot = read_agent(run_dir := location(run).expanduser(), asked.step)
    spec = replace(spec, candidates=asked.gpi.candidates or spec.candidates)
    w = None
    if asked.task is not None:
        w = w_for(run_dir, asked.step, snapshot.to_model(spec), asked.task)
    graph = PolicyGraph(snapshot.to_model(spec), w).eval()
    with _quietly():
        content, run_file = _FORMATS[out.suffix.lower()](
            graph, metadata(run_dir, spec, snapshot, asked.task, w)
        )
        _require_same_outputs(graph, run_file)
        if (seen := seen_observations(run_dir, spec, _CHECKED_ROWS)) is not None:
            _require_same_actions(snapshot.to_model(spec), seen, graph, run_file)
    out.parent.mkdir(parents=True, exist_ok=True)
    run_folder.write_bytes(out, content)
    inputs = graph.examples(1)
    say(f"Wrote {out}, the agent of step {snapshot.env_steps:,}. It takes")
    say(_described(inputs))
    say("and gives")
    say(_described(dict(zip(graph.output_names, _listed(graph(*inputs.values())), strict=True))))
    if seen is None:
        say("The run's replay or data is gone, so the file was checked on random inputs alone.")
    if out.suffix.lower() == ".pt2":
        say(f"It was written by torch {torch.__version__}, and an older torch may not load it.")


def _as_pt2(graph: PolicyGraph, about: dict[str, str]) -> tuple[bytes, Run]:
    program = _traced(graph)
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, GraphModule) else ():
            node.meta.pop("stack_trace", None)  # it has the paths of this machine
    torch.export.save(program, file := io.BytesIO(), extra_files=about)
    module = torch.export.load(io.BytesIO(content := file.getvalue())).module()
    return content, lambda inputs: _listed(module(*inputs.values()))


def _as_onnx(graph: PolicyGraph, about: dict[str, str]) -> tuple[bytes, Run]:
    script, runtime = (import_extra(name, "onnx") for name in ("onnxscript", "onnxruntime"))
    names: Any = {"input_names": graph.input_names, "output_names": graph.output_names}
    # The whole optimiser takes x + 1e-8 for x, and so drops every guard against dividing by zero.
    program: Any = torch.onnx.export(_traced(graph), optimize=False, verbose=False, **names)
    script.optimizer.fold_constants(program.model, onnx_shape_inference=True)
    script.optimizer.remove_unused_nodes(program.model)
    program.rename_axes({program.model.graph.inputs[0].shape[0]: "B"})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # tracebacks, with the paths of this machine
    program.model.metadata_props.update(about)
    session = runtime.InferenceSession(content := program.model_proto.SerializeToString())
    return content, lambda inputs: session.run(None, {k: v.numpy() for k, v in inputs.items()})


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


def _require_same_outputs(graph: PolicyGraph, run_file: Run) -> None:
    """An agent with memory is checked for several steps, each with the memory of the last."""
    inputs = graph.examples(_CHECKED_ROWS)
    for _ in range(_CHECKED_STEPS if "memory" in inputs else 1):
        outputs = _listed(graph(*inputs.values()))
        pairs = zip(map(np.asarray, run_file(inputs)), map(np.asarray, outputs), strict=True)
        if (share := min(_agreement(*pair) for pair in pairs)) < _LEAST_AGREEMENT:
            raise SfdistError(
                f"the exported policy acts as the agent does for only {share:.0%} of some random "
                "inputs, so it was not written. Try the other format"
            )
        inputs |= zip(["memory"], outputs[1:], strict=False)


def _require_same_actions(
    agent: Model, seen: np.ndarray, graph: PolicyGraph, run_file: Run
) -> None:
    """The agent gets the observations as they were, and the file as its inputs hold them."""
    inputs = graph.inputs(seen)
    w, carry = graph.directions(inputs), agent.blank(len(seen))
    choice, _ = agent.step(to_tensors(seen), w, carry, None, mask_tensor(seen))
    wanted = agent.spec.env.actions.to_env(choice.action.numpy())
    if (share := _agreement(np.asarray(run_file(inputs)[0]), wanted)) < _LEAST_AGREEMENT:
        raise SfdistError(
            f"the exported policy acts as the agent does for only {share:.0%} of the observations "
            "that the run has seen, so it was not written. Try the other format"
        )


def _agreement(found: np.ndarray, wanted: np.ndarray) -> float:
    """The share of the rows that agree."""
    if not np.isfinite(found).all():
        return 0
    is_same = found == wanted
    if wanted.dtype.kind == "f":
        is_same = np.isclose(found, wanted, atol=1e-3 * np.ptp(wanted))
    return float(is_same.reshape(len(found), -1).all(1).mean())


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
