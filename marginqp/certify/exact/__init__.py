"""Proofs in exact and ball arithmetic."""
