"""From a candidate answer to a certificate."""
