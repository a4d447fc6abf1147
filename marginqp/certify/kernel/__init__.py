"""The audit's own evaluation of a kernel, with a proved bound on its error.

Read `arithmetic`, `products`, `gaussian` and `polynomial`, and then `scores`.
A *source* is a row with a nonzero coefficient, and its *factor* is that coefficient.

It assumes IEEE 754 arithmetic that rounds to nearest, and a BLAS that forms each entry of a matrix product
as a sum of its terms, in any order, fused or not. It assumes nothing about a library's exp: it has its own.
"""
