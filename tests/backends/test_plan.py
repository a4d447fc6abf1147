"""Routing, as a table from a problem's shape to the methods that are tried."""

import pytest

from marginqp.backends.plan import ProblemClass, ProblemShape, plan

KINKED, CURVED, SMOOTH = ProblemClass.KINKED, ProblemClass.CURVED, ProblemClass.SMOOTH


@pytest.mark.parametrize(
    ("form", "rows", "features", "more", "methods"),
    [
        (KINKED, 20_000, 50, {}, "interior_point, active_set"),
        (KINKED, 1_000, 20, {"scaled_C": 20}, "interior_point, active_set, clarabel"),
        (KINKED, 20, 2, {"scaled_C": 2}, "smo, active_set, interior_point, clarabel"),
        (KINKED, 20, 2, {"scaled_C": 1e6}, "active_set, interior_point, clarabel"),
        (KINKED, 62, 2_000, {}, "smo, interior_point, active_set, clarabel"),
        (
            KINKED,
            1_000,
            20_000,
            {"sparse": True, "cells": 1e5},
            "coordinate descent, smo, interior_point, active_set, clarabel",
        ),
        (KINKED, 9_000, 20_000, {"sparse": True, "cells": 1e5}, "coordinate descent, clarabel, smo"),
        (KINKED, 9_000, 20_000, {"sparse": True, "cells": 1e6, "hard": True}, "brief smo, smo"),
        (KINKED, 300, None, {}, "smo, interior_point, active_set, clarabel"),
        (KINKED, 50_000, None, {}, "smo"),
        (CURVED, 20_000, 50, {}, "interior_point"),
        (CURVED, 2_000, None, {"scaled_C": 2}, "Newton, smo, interior_point, active_set"),
        (CURVED, 2_000, None, {"scaled_C": 2, "kinks": True}, "smo, interior_point, active_set"),
        (CURVED, 2_000, None, {"scaled_C": 2e4}, "smo, interior_point, active_set"),
        (CURVED, 50_000, None, {"scaled_C": 2}, "smo"),
        (SMOOTH, 500, 10, {}, "interior_point, clarabel"),
        (SMOOTH, 2_000, None, {}, "Newton, interior_point"),
        (ProblemClass.LP, 100, 10, {}, "clarabel, interior_point, highs"),
        (ProblemClass.QP, 5_000, 10, {}, "interior_point, clarabel, osqp"),
        (ProblemClass.LP, 20_000, 50, {}, "interior_point, clarabel"),
        (ProblemClass.SOCP, 100, 10, {}, "clarabel, interior_point, scs"),
        (ProblemClass.SOCP, 15_000, 40, {}, "interior_point, clarabel"),
        (ProblemClass.CONIC, 100, 10, {}, "clarabel, scs"),
    ],
)
def test_the_methods_for_each_shape(form, rows, features, more, methods):
    shape = ProblemShape(
        form=form, rows=rows, features=features, **{"cells": rows * (features or rows), **more}
    )
    assert ", ".join(plan(shape)) == methods
