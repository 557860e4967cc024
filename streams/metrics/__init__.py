"""Prometheus metrics that need no engine, and the port on which `connect` and the trainer export theirs.

Every label is bounded, and none names a user, an account or a job. `streams.host.metrics` has the engines' metrics.
"""
