"""The training loop and checkpoints."""

from tinygrad_bp.training.checkpoint import load, save
from tinygrad_bp.training.fitting import fit
from tinygrad_bp.training.history import History
