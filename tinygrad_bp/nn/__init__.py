"""Modules and layers. Each layer is a composition of primitives, with no derivative rule."""

from tinygrad_bp.nn.attention import MultiheadAttention
from tinygrad_bp.nn.convolution import AvgPool2d, Conv2d, MaxPool2d
from tinygrad_bp.nn.dense import MLP, Embedding, Linear
from tinygrad_bp.nn.dropout import Dropout
from tinygrad_bp.nn.module import Module
from tinygrad_bp.nn.normalisation import BatchNorm, BatchNorm1d, BatchNorm2d, LayerNorm
from tinygrad_bp.nn.recurrent import GRU, LSTM
from tinygrad_bp.nn.sequential import GELU, Flatten, ReLU, Sequential, Sigmoid, Tanh
