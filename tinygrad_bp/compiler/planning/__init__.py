"""From a program to an ordered list of fused kernels."""
