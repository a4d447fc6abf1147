"""Any formulation as a scikit-learn estimator."""

from marginqp.sklearn.certificates import FitError, PairCertificates
from marginqp.sklearn.estimator import MarginClassifier

__all__ = ["FitError", "MarginClassifier", "PairCertificates"]
