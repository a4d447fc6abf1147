"""A barrier method in 600-bit arithmetic, for small problems. It shares no code with marginqp.

    minimise  cost.x + sum_j ridge_j x_j^2 / 2 + sum_k price_k max(0, u_k) + sum_k price_k V(u_k)
    subject to  u_k >= 0,  and  |x[entries]| <= u_k

where each u_k is an affine function of x, and V is the loss of distance-weighted discrimination. The logistic
loss and the squared hinge may be added too.
"""

from dataclasses import dataclass, field
from fractions import Fraction

from flint import arb, arb_mat, ctx

BITS = 600
#: Keeps the centre finite where the optimal set is not. It moves the optimum by this times |x|^2 / t.
_PULL = arb(2) ** -200
_ROUNDING = arb(2) ** (200 - BITS)
_RELATIVE, _ABSOLUTE = arb(10) ** -21, arb(10) ** -55


@dataclass
class Model:
    """An affine function is a list of coefficients, with the constant last."""

    start: list
    cost: list
    ridge: list
    hinges: list = field(default_factory=list)  # (u, price)
    dwd: list = field(default_factory=list)  # (u, price, C)
    logistic: list = field(default_factory=list)  # (u, price)
    squares: list = field(default_factory=list)  # (u, price), for max(0, u)^2
    rows: list = field(default_factory=list)  # u
    cones: list = field(default_factory=list)  # (u, entries)


def fraction(value):
    mantissa, exponent = value.mid().man_exp()
    return int(mantissa) * Fraction(2) ** int(exponent)


def minimum(model):
    """Fractions between which the optimum lies, about 1e-21 of it or 1e-55 apart."""
    with ctx.workprec(BITS):
        path = _Path(model)
        x, t = arb_mat([[arb(v)] for v in (*model.start, 1)]), arb(1)
        t = (t / (1 + abs(path.evaluate(x, t)[0]))).mid()
        while True:
            x = path.centred(x, t)
            # The pull toward 0, which keeps the path bounded, biases an optimum that is very far out.
            pull = _PULL * sum(v * v for v in x.entries())
            value, gap = path.evaluate(x, t)[0], ((2 * path.order + pull) / t).mid()
            if gap < _RELATIVE * abs(value.mid()) or gap < _ABSOLUTE:
                return fraction(value - gap), fraction(value + _ROUNDING * (1 + abs(value)))
            x, t = path.predicted(x, t, 1000), (1000 * t).mid()


class _Path:
    def __init__(self, model):
        self.model, self.size = model, len(model.start)
        forms = (
            [h[0] for h in (*model.hinges, *model.dwd, *model.logistic, *model.squares)]
            + model.rows
            + [cone[0] for cone in model.cones]
        )
        self.forms = arb_mat([[arb(v) for v in form] for form in forms])
        self.order = 2 * len(forms) + 1
        self.last = None

    def evaluate(self, x, t, derivatives=False):
        """The objective and the barrier function, or its gradient and Hessian. None outside the domain."""
        model, size, xs = self.model, self.size, x.entries()
        values, slopes, curves = iter((self.forms * x).mid().entries()), [], []
        objective = sum(((c + q * v / 2) * v for c, q, v in zip(model.cost, model.ridge, xs)), arb(0))  # noqa: B905
        smooth, product = objective, arb(1)
        for (_, price), u in zip(model.hinges, values):  # noqa: B905
            # The slack s >= max(0, u) has its best value in closed form.
            p = t * price
            root = (p * u * p * u + 4).sqrt()
            small = ((1 + 2 / (root + abs(p * u))) / p).mid()
            s, rest = (small + u, small) if u > 0 else (small, small - u)
            objective, smooth, product = objective + price * max(u, 0), smooth + price * s, product * s * rest
            slopes.append(1 / rest), curves.append(1 / (s * s + rest * rest))
        for (_, price, C), u in zip(model.dwd, values):  # noqa: B905
            far = u > 0 and (u * u * C).mid() > 1
            loss = price * (1 / u if far else 2 * arb(C).sqrt() - C * u)
            objective, smooth = objective + loss, smooth + loss
            (
                slopes.append(-t * price * (1 / (u * u) if far else C)),
                curves.append(2 * t * price / u**3 * far if far else arb(0)),
            )
        for (_, price), u in zip(model.logistic, values):  # noqa: B905
            tail = (-abs(u)).exp().mid() if abs(u) < 1e4 else arb(0)
            loss = price * (max(u, 0) + tail.log1p())
            objective, smooth = objective + loss, smooth + loss
            slopes.append(t * price * (1 if u > 0 else tail) / (1 + tail))
            curves.append(t * price * tail / (1 + tail) ** 2)
        for (_, price), u in zip(model.squares, values):  # noqa: B905
            part = max(u, arb(0))
            objective, smooth = objective + price * part * part, smooth + price * part * part
            slopes.append(2 * t * price * part), curves.append(2 * t * price * (u > 0))
        for _, u in zip(model.rows, values):  # noqa: B905
            if not u > 0:
                return None
            product *= u
            slopes.append(-1 / u), curves.append(1 / (u * u))
        rooms = []
        for (_, entries), u in zip(model.cones, values):  # noqa: B905
            rooms.append((u, (u * u - sum(xs[j] * xs[j] for j in entries)).mid()))
            if not (u > 0 and rooms[-1][1] > 0):
                return None
            product *= rooms[-1][1]
            slopes.append(-2 * u / rooms[-1][1]), curves.append(-2 / rooms[-1][1])
        if not derivatives:
            return objective.mid(), (t * smooth - product.log() + _PULL * sum(v * v for v in xs) / 2).mid()
        weights = arb_mat(len(curves), len(curves))
        for k, curve in enumerate(curves):
            weights[k, k] = curve
        gradient = self.forms.transpose() * arb_mat([[s] for s in slopes])
        hessian = self.forms.transpose() * weights * self.forms
        for j in range(size):
            gradient[j, 0] += t * (model.cost[j] + model.ridge[j] * xs[j]) + _PULL * xs[j]
            hessian[j, j] += t * model.ridge[j] + _PULL
        for (top, entries), (u, room) in zip(model.cones, rooms, strict=True):
            normal = arb_mat([[2 * u * a / room] for a in top])
            for j in entries:
                normal[j, 0] -= 2 * xs[j] / room
                gradient[j, 0] += 2 * xs[j] / room
                hessian[j, j] += 2 / room
            hessian += normal * normal.transpose()
        gradient[size, 0] = 0
        for j in range(size + 1):  # the last entry of x stays at 1
            hessian[j, size] = hessian[size, j] = int(j == size)
        return gradient.mid(), hessian.mid()

    def centred(self, x, t):
        for _ in range(500):
            gradient, hessian = self.evaluate(x, t, True)
            step = hessian.solve(-gradient, algorithm="approx").mid()
            if -(gradient.transpose() * step)[0, 0].mid() < 1e-6:
                return x
            x = self._along(x, step, t)
        raise ArithmeticError("the reference did not converge")

    def predicted(self, x, t, growth):
        """Near its end, the central path is linear in 1 / t."""
        last, self.last = self.last, x
        if last is None:
            return x
        guess = (x + (x - last) / growth).mid()
        there = self.evaluate(guess, t * growth)
        return guess if there is not None and there[1] < self.evaluate(x, t * growth)[1] else x

    def _along(self, x, step, t):
        def value(length):
            found = self.evaluate((x + step * length).mid(), t)
            return arb("inf") if found is None else found[1]

        here, length = value(0), arb(1)
        best = value(length)
        while not best < here:
            length /= 4
            best = value(length)
            if length < 1e-150:
                raise ArithmeticError("the reference found no descent")
        for factor in (0.5, 2):
            while (other := value(length * factor)) < best:
                length, best = length * factor, other
        return (x + step * length).mid()
