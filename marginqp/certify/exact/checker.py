"""Recheck a marginqp proof with nothing but the standard library. This page is all that you need to trust.

    python checker.py PROOF.json DATA [WEIGHTS]

DATA is LIBSVM text (columns from 1), or CSV with no header and the label last; WEIGHTS has a number a line.
The problem is to minimise  |w|^2 / 2 + sum_k loss_k(s_k) + cost.theta,  where the first part may be absent,

    s_k = level_k - v_k.w - scalars_k.theta,    v_k = sum_i rows_ki phi(x_i) + features_k,
    loss_k(s) = the largest  a s - ridge_k a^2 / 2  over  lower_k <= a <= upper_k.

By weak duality, multipliers a in those boxes with sum_k a_k scalars_k = cost bound the optimum from below,
and any (w, theta) bounds it from above. The soft margin has a term for each row: see `as_terms`.
With many `classes`, row i is there once for each class c, as the number c n + i, and points of different
classes are orthogonal: feature j of class c has the number c width + j.
"""

import hashlib
import json
import sys
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from math import inf, lcm
from pathlib import Path
from typing import Any, NamedTuple

FORMAT, VERSION = "marginqp-proof", 2
Vector = dict[int, Any]  # the entries that are not 0, by position


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def number(text: str) -> Any:
    """A fraction such as "-3/4", of any length, or "inf" or "-inf"."""
    if text in ("inf", "-inf"):
        return float(text)
    top, bottom = text.split("/") if "/" in text else (text, "1")
    require((top.removeprefix("-") + bottom).isdecimal(), f"{text!r} is not a fraction")
    return Fraction(int(Decimal(top)), int(Decimal(bottom)))


def vector(entries: dict[str, str]) -> Vector:
    return {int(at): Fraction(number(text)) for at, text in entries.items()}


def dot(x: Vector, z: Vector) -> Any:
    return sum(value * z[j] for j, value in x.items() if j in z)


def combination(pairs: Iterable[tuple[Any, Vector]]) -> Vector:
    total: Vector = {}
    for factor, x in pairs:
        for j, value in x.items():
            total[j] = total.get(j, 0) + factor * value
    return {j: value for j, value in total.items() if value}


def fingerprint(X: list[Vector], y: list[int], weights: list[Any]) -> str:
    """A hash of the data, the same for dense and sparse storage."""

    def text(value: Any) -> str:  # a fraction that a float stands for in both readings is that float
        plain = not isinstance(value, Fraction) or value == float(value) == Fraction(repr(float(value)))
        return float(value + 0).hex() if plain else str(value)

    rows = (" ".join(f"{j}:{text(x[j])}" for j in sorted(x) if x[j]) for x in X)
    lines = (f"{int(s)} {text(k)} {row}\n" for s, k, row in zip(y, weights, rows, strict=True))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


class Term(NamedTuple):
    level: Any
    lower: Any
    upper: Any
    ridge: Any
    rows: Vector
    features: Vector
    scalars: Vector

    def loss(self, s: Any) -> Any:
        best = s / self.ridge if self.ridge else inf if s > 0 else -inf if s < 0 else 0
        a = min(max(best, self.lower), self.upper)
        return inf if abs(a) == inf else a * (s - self.ridge * a / Fraction(2))


def as_terms(proof: dict[str, Any], y: list[int], weights: Vector) -> tuple[dict[int, Term], dict[str, Any]]:
    """The terms, and the points under the names that a general proof gives them."""
    problem = proof["problem"]
    if "terms" in problem:
        require("hull_weights" not in proof, "only a hard margin has hull weights")
        return {
            k: Term(
                *(number(term[name]) for name in Term._fields[:4]),
                *(vector(term.get(name, {})) for name in Term._fields[4:]),
            )
            for k, term in enumerate(problem["terms"])
        }, proof
    C, free = number(problem["C"]), problem["intercept"]
    require(problem["loss"] == "hinge" and C > 0, "the loss is not a hinge with a positive C")
    require(inf == C or not (problem["maximin"] or problem.get("norm")), "maximin has no C")
    caps = {i: inf if inf == C else C * weight for i, weight in weights.items()}
    terms = {i: Term(1, 0, cap, 0, {i: y[i]}, {}, {0: y[i]} if free else {}) for i, cap in caps.items()}
    if "hull_weights" in proof:
        require(
            sum(vector(proof["hull_weights"]).values()) == 1 + bool(free),
            "the hull weights do not add up to 1",
        )
        return terms, {"dual_ray": proof["hull_weights"]}
    require(free or proof.get("b", "0") == "0", "b is not 0")
    points = {"multipliers": proof["alpha"]}
    if "b" in proof:
        points["point"] = proof | {"theta": {"0": proof["b"]}}
    return terms, points


def check(proof: dict[str, Any], X: list[Vector], y: list[int], weights: list[Any]) -> None:
    """Return if the proof holds for this data, whose labels are -1 and 1, or many from 0. Otherwise raise."""
    require(
        proof["format"] == FORMAT and proof["version"] in (1, VERSION), "this is no proof of version 1 or 2"
    )
    require(proof["data_sha256"] == fingerprint(X, y, weights), "the proof is for other data")
    problem, kernel = proof["problem"], proof["problem"]["kernel"]
    linear, penalised = kernel["name"] == "linear", problem.get("penalised", True)
    require(linear or kernel["name"] == "polynomial", "the kernel is not rational")
    gamma, coef0 = number(kernel.get("gamma", "1")), number(kernel.get("coef0", "0"))
    degree = kernel.get("degree", 1)
    require(
        0 < gamma < inf and 0 <= coef0 < inf and type(degree) is int and degree > 0, "the kernel is not valid"
    )

    @lru_cache(maxsize=4096, typed=True)
    def exact(value: Any) -> Fraction:  # repr gives the shortest decimal that rounds to a float
        return Fraction(repr(value) if proof.get("decimal") and isinstance(value, float) else value)

    x = {i: {j: exact(value) for j, value in X[i].items()} for i in range(len(X)) if weights[i] > 0}
    terms, given = as_terms(proof, y, {i: exact(weights[i]) for i in x})
    n, width = len(X), problem.get("width", 0)
    if (classes := problem.get("classes", 1)) != 1:
        require(classes == len(set(y)) and "terms" in problem, "the data has other classes")
        require(type(width) is int and all(j < width for row in X for j in row), "the data is wider")
        x = {c * n + i: {c * width + j: v for j, v in x[i].items()} for c in range(classes) for i in x}
    cost = combination([(1, vector({str(j): price for j, price in enumerate(problem.get("cost", []))}))])
    for term in terms.values():
        require(
            0 <= term.ridge < inf and term.lower <= term.upper and abs(term.level) < inf,
            "a loss is not convex",
        )
        require(linear or not term.features, "a kernel has no coordinates")

    def scores(w: Vector, rows: Iterable[int]) -> Vector:
        """w.phi(x_i) for some rows. With a kernel, w holds the c of sum_j c_j phi(x_j)."""
        unit = lcm(*(value.denominator for value in w.values()))  # whole numbers add up far faster
        whole = {j: value * unit for j, value in w.items()}

        def kernel_row(i: int) -> Vector:
            return {j: (gamma * dot(x[i], x[j]) + coef0) ** degree for j in w if i // n == j // n}

        return {i: Fraction(dot(x[i] if linear else kernel_row(i), whole), unit) for i in rows}

    def half_norm(w: Vector) -> Any:
        return Fraction(dot(w, w if linear else scores(w, w)), 2)

    def dual_side(entries: dict[str, str]) -> tuple[list[tuple[Any, Term]], Vector, Any]:
        """The multipliers with their terms, sum_k a_k scalars_k, and |sum_k a_k v_k|^2 / 2."""
        a = vector(entries)
        require(a.keys() <= terms.keys(), "a multiplier has no term")
        pairs = [(a[k], terms[k]) for k in a]
        v = combination((value, term.rows) for value, term in pairs)
        if linear:
            v = combination(
                [*((c, x[i]) for i, c in v.items()), *((value, t.features) for value, t in pairs)]
            )
        return pairs, combination((value, term.scalars) for value, term in pairs), half_norm(v)

    def primal_side(point: dict[str, Any]) -> tuple[list[tuple[Any, Term]], Any, Any]:
        """Each s_k - level_k with its term, cost.theta, and |w|^2 / 2."""
        w, theta = vector(point["w" if linear else "coefficients"]), vector(point["theta"])
        f = scores(w, {i for term in terms.values() for i in term.rows})
        moves = [(-dot(t.rows, f) - dot(t.features, w) - dot(t.scalars, theta), t) for t in terms.values()]
        return moves, dot(cost, theta), half_norm(w)

    low, high = -inf, inf
    if "multipliers" in given:
        pairs, total, half = dual_side(given["multipliers"])
        a = vector(given["multipliers"])
        require(
            all(t.lower <= a.get(k, 0) <= t.upper for k, t in terms.items()),
            "a multiplier is outside its box",
        )
        require(total == cost and (penalised or not half), "the multipliers do not meet their equalities")
        low = sum(value * (term.level - term.ridge * value / 2) for value, term in pairs) - half
    if "point" in given:
        moves, price, half = primal_side(given["point"])
        losses = [term.loss(term.level + move) for move, term in moves]
        require(inf not in losses, "the point breaks a constraint")
        high = sum(losses) + price + (half if penalised else 0)
    # A ray shows that the other side is infeasible, and that its own is unbounded if it is feasible.
    if "dual_ray" in given:
        pairs, total, half = dual_side(given["dual_ray"])
        endless = all(not t.ridge and abs(t.upper if value > 0 else t.lower) == inf for value, t in pairs)
        require(
            endless and not total and not half and sum(v * t.level for v, t in pairs) > 0,
            "the dual ray is none",
        )
        low, high = (inf, inf) if "multipliers" in given or not problem.get("declares_dual") else (low, high)
    if "primal_ray" in given:
        moves, price, half = primal_side(given["primal_ray"])
        slopes = [term._replace(ridge=0).loss(move) for move, term in moves]
        require(
            inf not in slopes and sum(slopes) + price < 0 and not (penalised and half),
            "the primal ray is none",
        )
        low, high = (-inf, -inf) if "point" in given or problem.get("declares_dual") else (low, high)
    require(not proof["exact"] or low == high, "the gap is not 0, so the optimum is not exact")
    if "hull_weights" not in proof:
        check_claims(proof, low, high)


def check_claims(proof: dict[str, Any], low: Any, high: Any) -> None:
    """The claims are on constant + scale * value, where value is the optimum, or |w| or 1 / |w| there."""
    problem = proof["problem"]
    scale, constant = Fraction(number(problem["scale"])), Fraction(number(problem.get("constant", "0")))
    lower, upper = ((number(proof[name]) - constant) / scale for name in ("lower", "upper"))
    if scale < 0:
        lower, upper = upper, lower
    if problem["maximin"]:  # from bounds on |w|^2 / 2 to bounds on 1 / |w|^2
        low, high = (0 if end == inf else 1 / (2 * end) if end > 0 else inf for end in (high, low))
    elif problem.get("norm"):
        low, high = max(2 * low, 0), 2 * high
    if problem["maximin"] or problem.get("norm"):  # compare the squares
        lower, upper = lower * abs(lower), upper * abs(upper)
    require(lower <= low and high <= upper, "the bounds claimed are tighter than the points show")


def cell(text: str) -> Any:
    return Fraction(text) if "/" in text else float(text)


def read(path: str, many: bool = False) -> tuple[list[Vector], list[int]]:
    X, labels = [], []
    for line in filter(str.strip, Path(path).read_text(encoding="utf-8-sig").splitlines()):
        if "," in line:
            *cells, label = line.split(",")
            X.append(dict(enumerate(map(cell, cells))))
        else:
            label, *cells = line.split()
            X.append({int(pair.split(":")[0]) - 1: cell(pair.split(":")[1]) for pair in cells})
        labels.append(label.strip())
    keys: list[Any] = labels if any(label[0].isalpha() for label in labels) else list(map(float, labels))
    if many:
        return X, list(map(sorted(set(keys)).index, keys))
    require(len(set(keys)) == 2, "the data does not have two labels")
    positive = max(keys)
    return X, [1 if key == positive else -1 for key in keys]


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    try:
        saved = json.loads(Path(sys.argv[1]).read_bytes())
        points, signs = read(sys.argv[2], "classes" in saved["problem"])
        counts = Path(sys.argv[3]).read_text().split() if sys.argv[3:] else ["1"] * len(signs)
        check(saved, points, signs, list(map(cell, counts)))
    except Exception as fault:
        sys.exit(f"REJECTED: {fault!r}")
    bounds = f"{saved.get('lower')} <= optimum <= {saved.get('upper')}"
    stated = {
        key: f"{len(value)} in the file" if key == "terms" else value
        for key, value in saved["problem"].items()
    }
    print(
        f"HOLDS for {stated!r}{' on decimals' * bool(saved.get('decimal'))}:",
        "not separable" if "hull_weights" in saved else bounds,
    )
