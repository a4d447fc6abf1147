"""What courses say about margin classifiers, put to the test. No verdict is stored: each is computed.

`run` tests claims, and `claim` declares one of your own. `BUILT_IN` maps the name of each built-in claim to
its `Claim`.
"""

from marginqp.studies.claims.experiment import Claim, Finding, claim, close
from marginqp.studies.claims.runner import BUILT_IN, from_file, run
from marginqp.studies.claims.trial import Fit, Trial
from marginqp.studies.claims.verdicts import Report, Result, Verdict

__all__ = [
    "BUILT_IN",
    "Claim",
    "Finding",
    "Fit",
    "Report",
    "Result",
    "Trial",
    "Verdict",
    "claim",
    "close",
    "from_file",
    "run",
]
