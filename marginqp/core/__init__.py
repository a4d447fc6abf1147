"""Arrays, errors, tables and threads, which every other layer uses."""
