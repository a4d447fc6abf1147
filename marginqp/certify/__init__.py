"""From a candidate answer to a certificate. `docs/certificates.md` has the mathematics.

Each route has a short *trusted* checker, on which the truth of the bounds rests. The code that proposes
points to it can lose a bound, but not falsify one. None of it shares arithmetic with a solver.

route            trusted                        proposes
composite form   composite/, compensated.py     composite_audit.py, repair/
cone program     cone/                          cone_audit/, kkt.py, repair/
kernel scores    kernel/
hulls that meet  separability.py                (the same file)
exact proof      exact/*/bounds.py              the rest of exact/
"""
