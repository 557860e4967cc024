"""A simulated cluster: a scheduler, users to load it, and the log that it writes."""
