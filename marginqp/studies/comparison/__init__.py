"""Many solvers on many problems, each run in a worker process and graded by the same audit."""
