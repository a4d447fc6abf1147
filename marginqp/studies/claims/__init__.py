"""The experiments behind `mq.claims`, one file for each topic."""
