"""The extreme instances as a user would declare them, judged by the exact proof of the built-in twin.

python -m tests.sweeps.restated_extremes [instances] [backend ...]
"""

import math
import sys
from collections import Counter

import marginqp as mq
from marginqp.formulations import hard_margin, soft_margin
from tests.support import restated
from tests.sweeps.extremes import instance

_HARD = (restated.hard_form, restated.cone_form, restated.dual_form)
_SOFT = (restated.slack_form, restated.hinge_form, restated.textbook_hinge, restated.dual_form)


def fault(solution, family, proof):
    """What is wrong with a verdict or its bounds, by the exact proof, or None."""
    status, certificate = solution.status, solution.certificate
    if proof.upper == math.inf:
        return f"wrong {status}" if status.certified and status != "not_separable" else None
    optimum = math.sqrt(2 * proof.upper) if family is restated.cone_form else float(proof.upper)
    if status.certified and not (status == "optimal" and abs(solution.objective - optimum) <= 1e-8 * optimum):
        return f"wrong {status}"
    if certificate.lower > optimum * (1 + 1e-15) or certificate.upper < optimum * (1 - 1e-15):
        return "the bounds miss the optimum"
    return None


def solves(seed, backends):
    """(family, backend, solution, proof) for each declaration of one instance."""
    built_in, data = instance(seed)
    C, intercept = built_in.parameters.get("C", math.inf), built_in.intercept
    twin = (hard_margin() if math.isinf(C) else soft_margin(C=C)).replace(intercept=intercept)
    proof = mq.prove(mq.solve(twin, data), decimal=False)
    assert proof.exact or proof.separable is False, f"the judge did not decide seed {seed}"
    for family in _HARD if math.isinf(C) else _SOFT:
        formulation = family(C=C) if family in _SOFT else family()
        for backend in backends:
            yield family, backend, mq.solve(formulation.replace(intercept=intercept), data, backend), proof


def survey(seeds, backends):
    """For each backend a count of statuses, and a list of (seed, declaration, backend, fault)."""
    counts, faults = {backend: Counter() for backend in backends}, []
    for seed in seeds:
        for family, backend, solution, proof in solves(seed, backends):
            counts[backend]["n/a" if solution.claimed_status == "unsupported" else solution.status.value] += 1
            if problem := fault(solution, family, proof):
                faults.append((seed, solution.formulation.name, backend, problem))
    return counts, faults


if __name__ == "__main__":
    counts, faults = survey(range(int(sys.argv[1]) if sys.argv[1:] else 500), sys.argv[2:] or ["auto"])
    for backend, count in counts.items():
        print(backend, dict(count))
    print("wrong verdicts:", faults)
