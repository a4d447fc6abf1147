"""Declarations that are solved as cone programs, each with its optimum from the reference in `barrier`."""

import math
from fractions import Fraction

import cvxpy as cp
from flint import arb, ctx

import marginqp as mq
from marginqp import formulations
from tests.sweeps.reference import BITS, Model, minimum

INFEASIBLE, UNBOUNDED = "infeasible", "unbounded"
#: A widest margin below this is 0. The data's digits cannot make so small a one.
_NONE = Fraction(1, 10**50)


@mq.formulation
def norm_hinge(m, C=1.0):
    return cp.Problem(cp.Minimize(cp.norm(m.w) + C * m.weights @ cp.pos(1 - m.margins)))


@mq.formulation
def norm_hinge_dual(m, C=1.0):
    a = m.alpha
    limits = [a >= 0, a <= C * m.weights, cp.norm(m.combination(a)) <= 1]
    return cp.Problem(cp.Maximize(cp.sum(a)), [*limits, *m.balanced(a)])


@mq.formulation
def group_lasso(m, C=1.0):
    return cp.Problem(
        cp.Minimize(cp.norm(m.w[:2]) + cp.norm(m.w[2:]) + C * m.weights @ cp.pos(1 - m.margins))
    )


@mq.formulation
def hinges_alone(m):
    return cp.Problem(cp.Minimize(m.weights @ cp.pos(1 - m.margins)))


@mq.formulation
def short_normal(m, cap=1.0):
    return cp.Problem(cp.Minimize(cp.norm(m.w)), [m.margins >= 1, cp.norm(m.w) <= cap])


@mq.formulation
def hull_distance(m):
    a = m.alpha
    return cp.Problem(cp.Minimize(cp.norm(m.combination(a))), [a >= 0, cp.sum(a) == 1, *m.balanced(a)])


@mq.formulation
def boxed_normal(m, cap=1.0):
    return cp.Problem(cp.Minimize(cp.norm_inf(m.w)), [m.margins >= 1, m.w <= cap, m.w >= -cap])


@mq.formulation
def nu_ball(m, nu=1.0):
    rho = cp.Variable(name="rho")
    return cp.Problem(cp.Minimize(m.weights @ cp.pos(rho - m.margins) - nu * rho), [cp.norm(m.w) <= 1])


@mq.formulation
def nu_ball_dual(m, nu=1.0):
    a = m.alpha
    limits = [a >= 0, a <= m.weights, cp.sum(a) == nu]
    return cp.Problem(cp.Maximize(-cp.norm(m.combination(a))), [*limits, *m.balanced(a)])


def features(X, kernel):
    """The points, or a Cholesky factor of their Gram matrix in high precision."""
    points = [[arb(v) for v in row] for row in X.tolist()]
    if kernel is None:
        return points

    def value(x, z):
        if isinstance(kernel, mq.RBF):
            return (-kernel.gamma * sum((a - b) * (a - b) for a, b in zip(x, z, strict=True))).exp()
        return (kernel.gamma * sum(a * b for a, b in zip(x, z, strict=True)) + kernel.coef0) ** kernel.degree

    K, columns = [[value(x, z).mid() for z in points] for x in points], []
    floor = max(K[i][i] for i in range(len(K))) * arb(2) ** (100 - BITS)
    while K[(p := max(range(len(K)), key=lambda i: K[i][i]))][p] > floor:
        columns.append(column := [(entry / K[p][p].sqrt()).mid() for entry in K[p]])
        K = [[(K[i][j] - a * b).mid() for j, b in enumerate(column)] for i, a in enumerate(column)]
    return [list(row) for row in zip(*columns, strict=True)]


class Reference:
    """Over x = (w, b, s, r), where s and r are whatever scalars a problem needs."""

    def __init__(self, data, kernel, intercept):
        with ctx.workprec(BITS):
            points = features(data.X, kernel)
            self.d, self.y, self.weights = len(points[0]), data.y.tolist(), data.weights.tolist()
            signed = zip(points, self.y, strict=True)
            self.losses = [[*(-y * v for v in x), -y * intercept] for x, y in signed]  # minus the margins
        self.intercept, self.w = intercept, range(self.d)

    def form(self, s=0, r=0, constant=0, w=None, sign=1):
        return [*(sign * (j == w) for j in self.w), 0, s, r, constant]

    def model(self, s=0, r=0, ridge=0, start=1):
        ridges = [ridge] * self.d + [0, 0, 0]
        return Model(self.form(start, 1)[:-1], self.form(s, r)[:-1], ridges)

    def with_hinges(self, model, C, s=0, constant=1):
        pairs = zip(self.losses, self.weights, strict=True)
        model.hinges += [([*loss, s, 0, constant], C * weight) for loss, weight in pairs]
        return model

    def elastic_net(self, C, l1_ratio):
        model = self.with_hinges(self.model(ridge=1 - l1_ratio), C)
        model.hinges += [(self.form(w=j, sign=sign), l1_ratio) for j in self.w for sign in (1, -1)]
        return minimum(model)

    def hinges_alone(self):
        return minimum(self.with_hinges(self.model(), 1))

    def norms(self, C, split=None):
        model = self.with_hinges(self.model(1, split is not None), C)
        model.cones = [
            (self.form(s=1), self.w[:split]),
            *([(self.form(r=1), self.w[split:])] if split else []),
        ]
        return minimum(model)

    def robust(self, C, radius):
        model = self.with_hinges(self.model(ridge=1), C, s=radius)
        model.cones = [(self.form(s=1), self.w)]
        return minimum(model)

    def dwd(self, C):
        model = self.model()
        with ctx.workprec(BITS):
            model.dwd = [
                ([*(-v for v in u), 0, 0, 0], c, C) for u, c in zip(self.losses, self.weights, strict=True)
            ]
        model.cones = [(self.form(constant=1), self.w)]
        return minimum(model)

    def widest(self, box=False):
        """The greatest least margin, for w in the unit ball or the unit box."""
        model = self.model(s=-1, start=-1)
        with ctx.workprec(BITS):
            model.rows = [[*(-v for v in loss), -1, 0, 0] for loss in self.losses]
        if box:
            model.rows += [self.form(constant=1, w=j, sign=sign) for j in self.w for sign in (1, -1)]
        else:
            model.cones = [(self.form(constant=1), self.w)]
        low, high = minimum(model)
        return (Fraction(0),) * 2 if -low < _NONE else (-high, -low)

    def most_nu(self):
        totals = [
            sum(Fraction(c) for c, y in zip(self.weights, self.y, strict=True) if y == s) for s in (1, -1)
        ]
        return 2 * min(totals) if self.intercept else sum(totals)

    def nu_ball(self, nu):
        model = self.with_hinges(self.model(s=-nu), 1, s=1, constant=0)
        model.cones = [(self.form(constant=1), self.w)]
        return minimum(model)


def near(edge, random):
    """At, or just to either side of, the edge of feasibility. Sometimes well inside it."""
    return float(edge) * (1 + random.choice([-1, 1]) * random.choice([0, 1e-15, 1e-12, 1e-9, 1e-6, 0.1, 0.5]))


def _capped(widest, random):
    """A cap on the normal near the shortest that separates, and the outcome under it."""
    if not widest[1]:
        return 1e6, INFEASIBLE
    shortest = 1 / widest[1], 1 / widest[0]
    cap = near(shortest[0], random) * random.choice([1, 1, 3])
    if shortest[0] <= cap <= shortest[1]:  # the reference cannot tell on which side that is
        cap = math.nextafter(cap, math.inf)
    return cap, INFEASIBLE if cap < shortest[0] else shortest


def cases(name, reference, C, random):
    """The primal and any dual of one family, each with its optimum or the reason that it has none."""
    if name in ("l1", "elastic_net", "robust", "dwd"):
        more = {"elastic_net": {"l1_ratio": 0.25}, "robust": {"radius": random.choice([0, 1e-6, 0.1, 1])}}
        values = {"C": C, **more.get(name, {})}
        optimum = reference.elastic_net(C, 1) if name == "l1" else getattr(reference, name)(**values)
        return [(formulations.lookup(name + side)(**values), optimum) for side in ("", "_dual")]
    if name == "norm_hinge":
        optimum = reference.norms(C)
        return [(norm_hinge(C), optimum), (norm_hinge_dual(C), optimum)]
    if name == "group_lasso":
        return [(group_lasso(C), reference.norms(C, 2))]
    if name == "hinges_alone":
        return [(hinges_alone(), reference.hinges_alone())]
    if name == "short_normal":
        cap, outcome = _capped(widest := reference.widest(), random)
        return [(short_normal(cap), outcome), (hull_distance(), widest)]
    if name == "boxed_normal":
        cap, outcome = _capped(reference.widest(box=True), random)
        return [(boxed_normal(cap), outcome)]
    nu = near(reference.most_nu(), random)
    outcomes = (UNBOUNDED, INFEASIBLE) if nu > reference.most_nu() else (reference.nu_ball(nu),) * 2
    return list(zip((nu_ball(nu), nu_ball_dual(nu)), outcomes, strict=True))


WITH_KERNELS = ("robust", "dwd", "norm_hinge", "short_normal", "nu_ball")
LINEAR_ONLY = ("l1", "elastic_net", "group_lasso", "boxed_normal", "hinges_alone")
