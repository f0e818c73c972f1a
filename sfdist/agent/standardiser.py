"""Brings observations of any scale and offset to size one, by their running moments."""

from typing import Any

import torch
from torch import Tensor, nn

_CLIP = 5  # standard deviations
_SAMPLED_ROWS, _FEWEST_ROWS, _TAIL = 128, 8, 0.05
_OUTLIER_RANGES = 10  # from the centre; for a Gaussian, over 30 standard deviations
_RANGE_MEMORY = 20  # batches


class Standardiser(nn.Module):
    """Scales each entry of the last axis by its running moments: declared bounds often mislead.

    One outlier in a million rows could hide all else, so outliers are left out of the moments. They
    still come out, at the clip. Bytes and categories have none, and skip that work as `is_bounded`.
    """

    mean: Tensor
    variance: Tensor
    batches: Tensor
    usual_range: Tensor  # a running geometric mean; zero until the entry has varied

    def __init__(self, size: int, is_bounded: bool = False) -> None:
        super().__init__()
        self._is_bounded = is_bounded
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("batches", torch.zeros(()))
        self.register_buffer("usual_range", torch.zeros(size, dtype=torch.float64))

    def forward(self, values: Tensor) -> Tensor:
        """-> float32. The mean comes off first, as float32 may have no digits left for the rest."""
        is_narrow = self._is_bounded or values.dtype == torch.float32
        values = values.float() if is_narrow else values.double()
        if self.training and torch.is_grad_enabled():
            self._observe(values.detach().flatten(0, -2))
        # The floor is float64's rounding of the mean, which must not be blown up.
        factor = self.variance.addcmul(self.mean, self.mean, value=1e-28).add_(1e-60).rsqrt_()
        scaled = (values - self.mean.to(values.dtype)) * factor.to(values.dtype)
        return scaled.clamp(-_CLIP, _CLIP).float()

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
        rate = self.batches.clamp(max=_RANGE_MEMORY).reciprocal()
        blend = self.usual_range * (found / self.usual_range) ** rate
        self.usual_range.copy_(
            torch.where(found == 0, self.usual_range, blend.where(self.usual_range > 0, found))
        )
        is_far = (rows - centre).abs() > _OUTLIER_RANGES * self.usual_range
        return rows.where(~is_far | (self.usual_range == 0), centre)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *more: Any) -> None:
        """Formats 1 and 2 have no range, and their agents added a floor to the variance."""
        if f"{prefix}usual_range" not in state and f"{prefix}variance" in state:
            state[f"{prefix}variance"] = state[f"{prefix}variance"].double() + 1e-12
            state[f"{prefix}usual_range"] = torch.zeros_like(self.usual_range)
        super()._load_from_state_dict(state, prefix, *more)


def _bulk(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and the range of each column's middle nine tenths. The range is 0 if all agree.

    A sentinel such as -9999 may be common, but it is the least or the greatest value. So the range
    is also taken without each of those, and the narrowest counts.
    """
    ordered, count = rows.sort(0).values, len(rows)
    lowest, highest = (ordered == ordered[0]).sum(0), (ordered == ordered[-1]).sum(0)
    none = torch.zeros_like(lowest)
    first = torch.stack([none, lowest, none, lowest])
    last = count - 1 - torch.stack([none, none, highest, highest])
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
