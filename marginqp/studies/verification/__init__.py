"""Test that two formulations are the same problem."""
