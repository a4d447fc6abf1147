"""The `m` of a declaration, and the formulations made from it."""
