"""Speed and memory, which tests leave alone. Run them with `make bench`."""
