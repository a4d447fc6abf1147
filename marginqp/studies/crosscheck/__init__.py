"""Formulations by backends on one data set, and the identities between their answers."""
