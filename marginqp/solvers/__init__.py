"""Our own algorithms: arrays in, arrays out."""
