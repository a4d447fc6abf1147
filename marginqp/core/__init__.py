"""Validated values that every other layer builds on."""
