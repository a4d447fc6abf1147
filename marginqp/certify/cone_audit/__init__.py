"""From an answer to a cone program to its certificate. `cone/` is the checker that proves each bound."""
