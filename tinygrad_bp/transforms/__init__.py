"""Transforms of functions. They nest in any order, because each records onto the one graph."""

from tinygrad_bp.transforms.batching import vmap
from tinygrad_bp.transforms.custom import primitive
from tinygrad_bp.transforms.forward import jvp
from tinygrad_bp.transforms.jacobians import hessian, jacobian
from tinygrad_bp.transforms.reverse import grad, value_and_grad, vjp
