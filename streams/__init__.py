"""Running engines: the Faust worker, the embedded runner, checkpoints, HTTP and metrics."""
