"""The interior-point method for any LP, QP or second-order cone program."""
