"""From a problem to candidate answers."""
