"""Formulations written as one line of text, and the parts of the textbook's dual in that notation."""

import math

import cvxpy as cp
import numpy as np

import marginqp as mq

GAIN, BOX, BALANCE = "Max(S(a) - G / 2)", "a >= 0, a <= C * s", "y @ a == 0"
USUAL = f"{BOX}, {BALANCE}"


def declared(objective, constraints="", parameters="C=1.0", before=""):
    """A formulation from one line of mathematics. G is the Gram form, and R is |w|^2."""
    code = f"""
def mine(m, {parameters}):
    a, xi, s, y, n = m.alpha, cp.Variable(m.n, name="xi"), m.weights, m.y, m.n
    G, R = m.gram_form(a), cp.sum_squares(m.w)
    {before}
    return cp.Problem({objective}, [{constraints}])"""
    scope = {"cp": cp, "np": np, "math": math, "mq": mq, "Max": cp.Maximize, "Min": cp.Minimize, "S": cp.sum}
    exec(code, scope)
    return mq.formulation(scope["mine"])
