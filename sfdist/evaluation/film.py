"""Episodes as a GIF, with a labelled panel for each task."""

import contextlib
import io
import os
import textwrap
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
from sfdist.storage.ownership import MARK

_SIDE, _GAP, _LINE_HEIGHT = 280, 8, 18  # pixels
_LINE_LENGTH, _MOST_LINES = 34, 6  # of a label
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
) -> tuple[bytes, int]:
    """The GIF, and the steps of its longest episode.

    There is an episode for each seed, of at most so many steps. A panel that ends early waits.
    """
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # pygame would look for a screen
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    frames, durations, longest = list[Image.Image](), list[int](), 0
    heading = _heading(panels)
    with contextlib.closing(factory.with_kwargs(render_mode="rgb_array").make()) as env:
        frame_ms = 1000 // (env.gym_env.metadata.get("render_fps") or _USUAL_FPS)
        for seed in seeds:
            clips = [list(_pictures(model, env, panel.w, seed, steps)) for panel in panels]
            for step in range(length := max(map(len, clips))):
                frames.append(_side_by_side([c[min(step, len(c) - 1)] for c in clips], heading))
            durations += [max(frame_ms, _LEAST_FRAME_MS)] * (length - 1) + [_LAST_FRAME_MS]
            longest = max(longest, length - 1)
    first, *others = frames
    first.save(
        file := io.BytesIO(),
        "GIF",
        append_images=others,
        save_all=True,
        duration=durations,
        loop=0,
        comment=MARK,
    )
    return file.getvalue(), longest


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
    is_picture = pixels.ndim == 3 and pixels.shape[2] in (3, 4) and pixels.dtype.kind in "iu"
    if not is_picture or (pixels != pixels.astype(np.uint8)).any():
        raise InputError(
            "env.id: render() must return whole numbers from 0 to 255, as [height, width, 3], "
            f"but gave {pixels.dtype} {list(pixels.shape)}"
        )
    image = Image.fromarray(pixels[..., :3].astype(np.uint8))
    is_small = max(image.size) < _SIDE  # perhaps one pixel for each cell, which should stay sharp
    method = Image.Resampling.NEAREST if is_small else Image.Resampling.BILINEAR
    return ImageOps.contain(image, (_SIDE, _SIDE), method)


def _heading(panels: Sequence[Panel]) -> Image.Image:
    labels = [textwrap.wrap(panel.label, _LINE_LENGTH, max_lines=_MOST_LINES) for panel in panels]
    size = len(panels) * (_SIDE + _GAP) - _GAP, max(map(len, labels)) * _LINE_HEIGHT + _GAP
    draw = ImageDraw.Draw(heading := Image.new("RGB", size, "white"))
    for place, lines in enumerate(labels):
        for number, line in enumerate(lines):
            centre = place * (_SIDE + _GAP) + _SIDE / 2, _GAP / 2 + (number + 0.5) * _LINE_HEIGHT
            draw.text(centre, line, "black", ImageFont.load_default(15), "mm")
    return heading


def _side_by_side(pictures: Sequence[Image.Image], heading: Image.Image) -> Image.Image:
    frame = Image.new("RGB", (heading.width, heading.height + pictures[0].height), "white")
    frame.paste(heading)
    for place, picture in enumerate(pictures):
        left = place * (_SIDE + _GAP) + (_SIDE - picture.width) // 2
        frame.paste(picture, (left, heading.height))
    return frame.quantize(method=Image.Quantize.FASTOCTREE)
