"""Optimizers, with PyTorch's update rules, for `Value`s and `Tensor`s."""

from tinygrad_bp.optim.clipping import clip_grad_norm
from tinygrad_bp.optim.optimizer import Optimizer
from tinygrad_bp.optim.rules import SGD, Adam, AdamW
