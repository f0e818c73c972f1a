"""Episodes as a GIF, with a labelled panel for each task."""

import contextlib
import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps

from sfdist.agent.model import Model
from sfdist.agent.policy import unit
from sfdist.base.errors import InputError, user_code_failed
from sfdist.base.seeding import GlobalRandomness
from sfdist.data.tensors import mask_tensor, to_tensors
from sfdist.envs.adapter import CumulantEnv
from sfdist.envs.factory import EnvFactory

_SIDE, _GAP, _LABEL_HEIGHT = 280, 8, 26  # pixels
_LEAST_FRAME_MS, _USUAL_FPS, _LAST_FRAME_MS = 20, 8, 1200  # browsers slow a shorter frame down


@dataclass(frozen=True)
class Panel:
    label: str
    w: np.ndarray


def can_render(factory: EnvFactory) -> bool:
    with contextlib.closing(factory.make()) as env:
        return "rgb_array" in env.gym_env.metadata.get("render_modes", ())


def film(
    model: Model, factory: EnvFactory, panels: Sequence[Panel], seeds: Sequence[int], steps: int
) -> bytes:
    """An episode for each seed, of at most so many steps. A panel that ends early waits."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # pygame would look for a screen
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    frames, durations = list[Image.Image](), list[int]()
    with contextlib.closing(factory.with_kwargs(render_mode="rgb_array").make()) as env:
        frame_ms = 1000 // (env.gym_env.metadata.get("render_fps") or _USUAL_FPS)
        for seed in seeds:
            clips = [list(_pictures(model, env, panel.w, seed, steps)) for panel in panels]
            for step in range(length := max(map(len, clips))):
                frames.append(_side_by_side([c[min(step, len(c) - 1)] for c in clips], panels))
            durations += [max(frame_ms, _LEAST_FRAME_MS)] * (length - 1) + [_LAST_FRAME_MS]
    first, *others = frames
    first.save(
        file := io.BytesIO(), "GIF", append_images=others, save_all=True, duration=durations, loop=0
    )
    return file.getvalue()


def _pictures(
    model: Model, env: CumulantEnv, w: np.ndarray, seed: int, steps: int
) -> Iterator[Image.Image]:
    direction, carry = torch.tensor(unit(w)[None], dtype=torch.float32), model.blank(1)
    with GlobalRandomness(seed).active():
        record = env.reset(seed)
        yield _rendered(env)
        for _ in range(steps):
            obs = np.array([record], model.spec.env.observations.dtype)
            choice, carry = model.step(to_tensors(obs), direction, carry, None, mask_tensor(obs))
            record, _, terminated, truncated = env.step(choice.action[0].numpy())
            yield _rendered(env)
            if terminated or truncated:
                return


def _rendered(env: CumulantEnv) -> Image.Image:
    try:
        pixels = np.asarray(env.gym_env.render())
    except Exception as error:
        raise user_code_failed("The environment's render()", error) from None
    if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or pixels.dtype.kind not in "iu":
        raise InputError(
            "env.id: render() must return whole numbers from 0 to 255, as [height, width, 3], "
            f"not {pixels.dtype} {list(pixels.shape)}"
        )
    image = Image.fromarray(pixels[..., :3].astype(np.uint8))
    is_small = max(image.size) < _SIDE  # perhaps one pixel for each cell, which should stay sharp
    method = Image.Resampling.NEAREST if is_small else Image.Resampling.BILINEAR
    return ImageOps.contain(image, (_SIDE, _SIDE), method)


def _side_by_side(pictures: Sequence[Image.Image], panels: Sequence[Panel]) -> Image.Image:
    size = len(pictures) * (_SIDE + _GAP) - _GAP, pictures[0].height + _LABEL_HEIGHT
    frame = Image.new("RGB", size, "white")
    for place, (picture, panel) in enumerate(zip(pictures, panels, strict=True)):
        left, label = place * (_SIDE + _GAP), f"{panel.label:.36}"
        frame.paste(picture, (left + (_SIDE - picture.width) // 2, _LABEL_HEIGHT))
        centre = left + _SIDE / 2, _LABEL_HEIGHT / 2
        ImageDraw.Draw(frame).text(centre, label, "black", ImageFont.load_default(15), "mm")
    return frame.quantize(method=Image.Quantize.FASTOCTREE)
