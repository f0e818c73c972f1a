"""Modules that know nothing of training. docs/own-method.md describes those named here."""

from sfdist.nets.actor_critic import Critics
from sfdist.nets.encoders import build_encoder
from sfdist.nets.own_psi import CheckedPsi, PsiSpec
from sfdist.nets.precision import Trunk
from sfdist.nets.psi import DiscretePsi, of_action

__all__ = ["CheckedPsi", "Critics", "DiscretePsi", "PsiSpec", "Trunk", "build_encoder", "of_action"]
