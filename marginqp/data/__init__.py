"""Data sets, kernels and scaling."""
