"""Hand gradients against autodiff, autodiff against finite differences, and their reports."""
