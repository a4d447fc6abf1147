"""One file for each outside solver. `base.py` says what a file holds, and `settings.py` lists them."""
