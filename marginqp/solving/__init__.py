"""Run a backend, then audit what it returns."""
