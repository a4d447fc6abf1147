"""Any formulation as a scikit-learn estimator."""

from marginqp.sklearn.certificates import FitError, PairCertificates
from marginqp.sklearn.estimator import MarginClassifier
from marginqp.sklearn.without_classes import MarginOutlierDetector, MarginRegressor

__all__ = ["FitError", "MarginClassifier", "MarginOutlierDetector", "MarginRegressor", "PairCertificates"]
