"""Problems as arrays: what solvers take and audits check. Nothing here knows CVXPY."""
