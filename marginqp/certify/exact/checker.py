"""Recheck a marginqp proof with nothing but the standard library. This page is all that you need to trust.

    python checker.py PROOF.json DATA [WEIGHTS]

DATA is LIBSVM text (columns from 1), or CSV with no header and the label last; WEIGHTS has a number a line.
The problem is to minimise  scale (|w|^2 / 2 + C sum_i weight_i max(0, 1 - y_i (w.x_i + b))).  By weak
duality, any feasible alpha bounds the optimum from below, and any (w, b) bounds it from above.
"""

import hashlib
import json
import sys
from decimal import Decimal
from fractions import Fraction
from math import inf, lcm
from pathlib import Path
from typing import Any

FORMAT, VERSION = "marginqp-proof", 1
Vector = dict[int, Any]  # the entries that are not 0, by position


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def number(text: str) -> Any:
    """A fraction such as "-3/4", of any length, or "inf"."""
    top, bottom = text.split("/") if "/" in text else (text, "1")
    require(text == "inf" or (top.removeprefix("-") + bottom).isdecimal(), f"{text!r} is not a fraction")
    return inf if text == "inf" else Fraction(int(Decimal(top)), int(Decimal(bottom)))


def vector(entries: dict[str, str]) -> Vector:
    return {int(at): Fraction(number(text)) for at, text in entries.items()}


def dot(x: Vector, z: Vector) -> Any:
    return sum(value * z[j] for j, value in x.items() if j in z)


def fingerprint(X: list[Vector], y: list[int], weights: list[float]) -> str:
    rows = (" ".join(f"{j}:{float(x[j]).hex()}" for j in sorted(x) if x[j]) for x in X)
    lines = (f"{int(s)} {float(k + 0).hex()} {row}\n" for s, k, row in zip(y, weights, rows, strict=True))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def check(proof: dict[str, Any], X: list[Vector], y: list[int], weights: list[float]) -> None:
    """Return if the proof holds for this data, whose labels are -1 and 1. Otherwise raise."""
    require((proof["format"], proof["version"]) == (FORMAT, VERSION), "this is not a proof of version 1")
    require(proof["data_sha256"] == fingerprint(X, y, weights), "the proof is for other data")
    problem, kernel = proof["problem"], proof["problem"]["kernel"]
    linear, C, scale = kernel["name"] == "linear", number(problem["C"]), number(problem["scale"])
    require(problem["loss"] == "hinge" and (linear or kernel["name"] == "polynomial"), "it is not rational")
    gamma, coef0 = number(kernel.get("gamma", "1")), number(kernel.get("coef0", "0"))
    require(linear or (0 < gamma < inf and 0 <= coef0 < inf and type(kernel["degree"]) is int), "bad kernel")
    require(C > 0 and 0 < scale < inf and kernel.get("degree", 1) > 0, "the problem is not convex")
    require(not problem["maximin"] or (inf == C and scale == 1), "maximin has no C and no scale")
    x = {i: {j: Fraction(value) for j, value in X[i].items()} for i in range(len(X)) if weights[i] > 0}
    cap = {i: inf if inf == C else C * Fraction(weights[i]) for i in x}

    def phi(i: int, w: Vector) -> Vector:  # with a kernel, w holds the c of sum_j c_j phi(x_j)
        return x[i] if linear else {j: (gamma * dot(x[i], x[j]) + coef0) ** kernel["degree"] for j in w}

    def scores(w: Vector, rows: Any) -> Vector:
        unit = lcm(*(value.denominator for value in w.values()))  # whole numbers add up far faster
        whole = {j: value * unit for j, value in w.items()}
        return {i: Fraction(dot(phi(i, w), whole), unit) for i in rows}

    def half_norm(w: Vector) -> Any:
        return Fraction(dot(w, w if linear else scores(w, w)), 2)

    alpha = vector(proof["hull_weights" if "hull_weights" in proof else "alpha"])
    require(all(i in x and 0 <= a <= cap[i] for i, a in alpha.items()), "a multiplier is outside its box")
    require(not problem["intercept"] or sum(a * y[i] for i, a in alpha.items()) == 0, "y.alpha is not 0")
    combined: Vector = {}  # sum_i alpha_i y_i phi(x_i)
    for i, a in alpha.items():
        for j, value in (x[i] if linear else {i: 1}).items():
            combined[j] = combined.get(j, 0) + a * y[i] * value
    if "hull_weights" in proof:
        require(sum(alpha.values()) == 1 + bool(problem["intercept"]), "the hull weights do not add up to 1")
        require(inf == C and half_norm(combined) == 0, "the hull weights give no common point")
        return
    dual, primal = sum(alpha.values()) - half_norm(combined), inf
    if "b" in proof:
        w, b = vector(proof["w" if linear else "coefficients"]), Fraction(number(proof["b"]))
        require(problem["intercept"] or b == 0, "b is not 0")
        slack = {i: short for i, score in scores(w, x).items() if (short := 1 - y[i] * (score + b)) > 0}
        require(inf > C or not slack, "a point is inside the hard margin")
        primal = half_norm(w) + sum(cap[i] * short for i, short in slack.items())
    lower, upper = number(proof["lower"]), number(proof["upper"])
    if problem["maximin"]:  # the margin is 1 / sqrt(2 optimum)
        require(lower <= 0 or lower**2 <= (0 if primal == inf else 1 / (2 * primal)), "lower is too high")
        require(upper == inf or (upper > 0 and 2 * dual * upper**2 >= 1), "upper is too low")
    else:
        require(lower <= scale * dual, "lower is above the dual objective")
        require(upper == inf or upper / scale >= primal, "upper is below the primal objective")
    require(not proof["exact"] or dual == primal, "the gap is not 0, so the optimum is not exact")


def read(path: str) -> tuple[list[Vector], list[int]]:
    X, labels = [], []
    for line in filter(str.strip, Path(path).read_text(encoding="utf-8-sig").splitlines()):
        if "," in line:
            *cells, label = line.split(",")
            X.append(dict(enumerate(map(float, cells))))
        else:
            label, *cells = line.split()
            X.append({int(cell.split(":")[0]) - 1: float(cell.split(":")[1]) for cell in cells})
        labels.append(label.strip())
    keys: list[Any] = labels if any(label[0].isalpha() for label in labels) else list(map(float, labels))
    require(len(set(keys)) == 2, "the data does not have two labels")
    positive = max(keys)
    return X, [1 if key == positive else -1 for key in keys]


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    try:
        saved, (points, signs) = json.loads(Path(sys.argv[1]).read_bytes()), read(sys.argv[2])
        counts = Path(sys.argv[3]).read_text().split() if sys.argv[3:] else ["1"] * len(signs)
        check(saved, points, signs, list(map(float, counts)))
    except Exception as fault:
        sys.exit(f"REJECTED: {fault!r}")
    bounds = f"{saved.get('lower')} <= optimum <= {saved.get('upper')}"
    print(f"HOLDS for {saved['problem']!r}:", "not separable" if "hull_weights" in saved else bounds)
