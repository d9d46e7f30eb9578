"""Modules and layers. Each layer is a composition of primitives, with no derivative rule."""

from tinygrad_bp.nn.dense import MLP, Linear
from tinygrad_bp.nn.module import Module
