"""Brings observations of any scale and offset to size one, by their running moments."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from sfdist.nets.precision import full_precision

_CLIP = 5  # standard deviations
_LEAST_VARIANCE = torch.tensor(1e-60, dtype=torch.float64)  # ONNX rounds a plain float to zero
_SAMPLED_ROWS, _FEWEST_ROWS, _TAIL = 128, 8, 0.05
_OUTLIER_RANGES = 10  # from the centre; for a Gaussian, over 30 standard deviations
_SAMPLING_PRIME = 61  # so that a sample of patches is from all parts of the pictures
_RANGE_MEMORY = 20  # batches
_MOST_SENTINELS = 3  # on each side
_FLOAT32_STEP, _VISIBLE = 2**-23, 1e-3  # of a value, and of a standard deviation


class Standardiser(nn.Module):
    """Scales each entry of the last axis by its running moments: declared bounds often mislead.

    One outlier in a million rows could hide all else, so outliers are left out of the moments. They
    come out beyond the clip, on a scale of their own, since a rare reading may matter. Images and
    categories have none, and skip that work as `is_bounded`.
    """

    mean: Tensor
    variance: Tensor
    batches: Tensor
    usual_range: Tensor  # a running geometric mean; zero until the entry has varied
    outlier_size: Tensor  # the same of the outliers' distances; zero until there has been one

    def __init__(self, size: int, is_bounded: bool = False) -> None:
        super().__init__()
        self._is_bounded, self.is_observing = is_bounded, False
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("batches", torch.zeros(()))
        for name in ("usual_range", "outlier_size"):
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))

    def forward(self, values: Tensor) -> Tensor:
        """-> float32. The mean comes off first, as float32 may have no digits left for the rest."""
        is_narrow = self._is_bounded or values.dtype == torch.float32
        values = values.float() if is_narrow else values.double()
        if self.is_observing:
            self._observe(values.detach().flatten(0, -2))
        # The floor is float64's rounding of the mean, which must not be blown up.
        factor = (
            self.variance.addcmul(self.mean, self.mean, value=1e-28).add_(_LEAST_VARIANCE).rsqrt_()
        )
        centred = values - self.mean.to(values.dtype)
        scaled = (centred * factor.to(values.dtype)).clamp(-_CLIP, _CLIP)
        if self._is_bounded:
            return scaled
        tail_factor = (2 / self.outlier_size).nan_to_num(posinf=0).to(values.dtype)
        tail = (centred * tail_factor).clamp(-_CLIP, _CLIP)
        return (scaled + tail * (scaled.abs() == _CLIP)).float()

    def through(self, linear: nn.Linear, values: Tensor) -> Tensor:
        """linear(standardised values), for many bytes: the weights are scaled in their place.

        There is no clip, so an entry that has hardly varied is scaled no more than most.
        """
        if self.is_observing:
            self._observe(values[::_SAMPLING_PRIME].float())
        factor = (self.variance + self.variance.mean() / 4 + 1).rsqrt().float()
        with full_precision(values):
            weight = linear.weight * factor
            return functional.linear(
                values.float(), weight, linear.bias - weight @ self.mean.float()
            )

    def is_blurred_by_float32(self, frames: int = 1) -> bool:
        """Whether rounding the inputs would hide a part of how they vary.

        The changes between frames are rounded as much as the frames themselves.
        """
        size = self.mean.abs().view(frames, -1).amax(0).repeat(frames)
        spread, varies = self.variance.sqrt(), self.variance > (1e-12 * size).square()
        return bool((varies & (size * _FLOAT32_STEP > _VISIBLE * spread)).any())

    def expect_float32(self) -> None:
        """For inputs that will be rounded. A constant entry must still equal its mean."""
        rounded = self.mean.float().double()
        is_constant = self.variance.sqrt() <= (self.mean - rounded).abs()
        self.mean.copy_(rounded.where(is_constant, self.mean))

    def _observe(self, rows: Tensor) -> None:
        self.batches += 1
        share = self.batches.reciprocal().double()
        if not self._is_bounded:
            rows = self._without_outliers(rows.double())
            # Inliers cannot give so much, so it came before the usual range was known: start again.
            is_spoiled = self.variance > (_OUTLIER_RANGES / 2 * self.usual_range).square()
            share = share.where(~is_spoiled | (self.usual_range == 0), 1)
        around_first = rows - rows[0]  # so that a constant entry has exactly no variance
        offset = around_first.mean(0)
        spread, mean = (around_first - offset).square().mean(0), offset.double() + rows[0]
        shift = mean - self.mean
        self.variance.lerp_(spread + (1 - share) * shift * shift, share)
        self.mean.lerp_(mean, share)

    def _without_outliers(self, rows: Tensor) -> Tensor:
        centre, found = _bulk(rows[:: -(-len(rows) // _SAMPLED_ROWS)])
        self._follow(self.usual_range, found)
        distance = (rows - centre).abs()
        is_far = (distance > _OUTLIER_RANGES * self.usual_range) & (self.usual_range > 0)
        if not is_far.any():
            return rows
        logs = distance.where(is_far, 1).log().sum(0) / is_far.sum(0)
        self._follow(self.outlier_size, logs.exp().nan_to_num())
        return rows.where(~is_far, centre)

    def _follow(self, running: Tensor, found: Tensor) -> None:
        """A geometric mean, which one odd batch hardly moves. Zero stands for no value."""
        rate = self.batches.clamp(max=_RANGE_MEMORY).reciprocal()
        blend = (running * (found / running) ** rate).where(running > 0, found)
        running.copy_(blend.where(found > 0, running))


@contextmanager
def observing(network: nn.Module) -> Iterator[None]:
    """In here, what passes through the network goes into its running moments."""
    standardisers = [each for each in network.modules() if isinstance(each, Standardiser)]
    try:
        for each in standardisers:
            each.is_observing = True
        yield
    finally:
        for each in standardisers:
            each.is_observing = False


def _bulk(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and the range of each column's middle nine tenths. The range is 0 if all agree.

    Sentinels such as -9999 may be common, but they are the least or the greatest values. So the
    range is also taken without the outermost few, and the narrowest counts.
    """
    ordered, count = rows.sort(0).values, len(rows)
    rank = (ordered.diff(dim=0, prepend=ordered[:1]) > 0).cumsum(0)  # among the distinct values
    dropped = torch.arange(_MOST_SENTINELS + 1, device=rows.device)[:, None, None]
    below, above = (rank < dropped).sum(1), (rank[-1] - rank < dropped).sum(1)
    first, last = below.repeat_interleave(len(above), 0), count - 1 - above.repeat(len(below), 1)
    tail = ((last - first) * _TAIL).long()
    low, middle, high = (
        ordered.gather(0, place.clamp(0, count - 1))
        for place in (first + tail, (first + last) // 2, last - tail)
    )
    is_fit = (last - first >= _FEWEST_ROWS - 1) & (high > low)
    narrowest, which = (high - low).where(is_fit, torch.inf).min(0, keepdim=True)
    centre = middle.gather(0, which)[0]
    distances = (ordered - centre).abs()
    nearest = distances.where(distances > 0, torch.inf).amin(0)  # for a flag that is seldom set
    return centre, narrowest[0].where(is_fit.any(0), nearest).nan_to_num(posinf=0)
