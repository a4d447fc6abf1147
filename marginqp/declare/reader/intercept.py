"""Which of a problem's free scalars make up the intercept b."""

import numpy as np

from marginqp.core.arrays import Dense, Index, Mask, Vector
from marginqp.declare.reader.affine import FEW_ROUNDINGS

#: A least-squares solution is rounded to this many decimals, to recover a simple number exactly.
_DECIMALS = 12


def intercept_weights(offsets: Dense, rows: Index, y: Vector, own: Mask, primal: bool) -> Vector | None:
    """Weights with b = weights.theta, or None if the problem does not determine a classifier.

    Term k holds the score of `rows[k]`, to which a unit of theta_j adds `offsets[k, j]`. `own` marks the
    scalars that the user declared. One that adds p to the scores of one class and q to those of the other
    moves the plane midway between the margins by (p + q) / 2: all of b, and none of the nu-SVM's rho. In a
    primal, a scalar that moves both alike is the intercept, and the others are no part of it.
    """
    if not len(rows):
        return None
    shares = np.array([_shares(column, rows, y) for column in offsets.T]).reshape(-1, 2)
    regular = own & ~np.isnan(shares).any(axis=1)
    alike = regular & (shares[:, 0] == shares[:, 1]) & (shares[:, 0] != 0)
    if not (alike.any() or regular.all()):
        return None
    return np.where(alike if primal and alike.any() else regular, np.nan_to_num(shares).mean(axis=1), 0.0)


def _shares(column: Vector, rows: Index, y: Vector) -> list[float]:
    """What a scalar adds to the scores of each class, or NaN where that is not one number."""
    if (column == column[0]).all():
        return [column[0], column[0]]
    shares = []
    for sign in (-1, 1):
        members = y[rows] == sign
        held = members & (column != 0)
        values = column[held]
        if not len(values):
            shares.append(0.0)
        elif np.ptp(np.abs(values)) > FEW_ROUNDINGS * abs(values[0]):
            return [np.nan, np.nan]
        else:
            # It may also widen a band that has a term on each side, and then moves the middle by nothing.
            counts, net = np.bincount(rows[held], minlength=len(y)), np.bincount(rows[held], np.sign(values))
            covers = counts[rows[members]].all()
            if covers and not np.ptp(np.sign(values)):
                shares.append(values[0])
            else:
                shares.append(0.0 if covers and not net.any() else np.nan)
    return shares


def absorbing_direction(response: Vector, size: Vector, E: Dense) -> Vector | None:
    """A change in theta with E @ change = `response`, what adding 1 to every score does. None if none does.

    Only then can the features be measured from another origin. `size` is the magnitude of each entry's terms.
    """

    def absorbs(change: Vector) -> bool:
        return bool((np.abs(E @ change - response) <= FEW_ROUNDINGS * size).all())

    at, count = int(np.argmax(np.abs(response))), E.shape[1]
    singles = [np.eye(count)[j] * (response[at] / E[at, j]) for j in np.flatnonzero(E[at])]
    for change in (*singles, np.zeros(count)):
        if absorbs(change):
            return change
    change = np.round(np.linalg.lstsq(E, response)[0], _DECIMALS) if count > 1 else np.zeros(count)
    return change if absorbs(change) else None
