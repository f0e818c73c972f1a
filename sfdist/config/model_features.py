"""Every key of `sfdist model-features`. docs/model-features.md says what each one does."""

from typing import Annotated, Any, Literal

from pydantic import Field

from sfdist.config.schema import RunConfig
from sfdist.config.values import Count, Natural, Positive, Section

Fraction = Annotated[Positive, Field(lt=1)]


class TransferConfig(Section):
    count: Natural = 20
    method: Literal["least-squares", "gradient"] = "least-squares"


class ModelFeaturesConfig(RunConfig):
    mdp: str = "column-world"
    mdp_kwargs: dict[str, Any] = Field(default_factory=dict)
    gamma: Fraction = 0.9
    dim: Annotated[Count, Field(le=1000)] | None = None
    schedule: Literal["default", "paper"] = "default"
    tolerance: Fraction = 1e-5
    transfer: TransferConfig = TransferConfig()
