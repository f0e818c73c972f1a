"""Modules that know nothing of training: encoders, memory, psi, the critics and the actor."""
