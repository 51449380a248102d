"""The native back end: fused loops, compiled by Numba, with BLAS for the large products.

expand      rewrites a program in the few operations that loops can do
plan        gives each value its memory, and gathers the operations into loops
emit        writes the loops as Python for Numba
intrinsics  the machine operations that this Python uses, with `elementary` and `products`
cache       compiles, and keeps the machine code on disk
engine      hands the tensors' arrays to that code
"""
