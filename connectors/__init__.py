"""Scheduler output to events: parsers, the tailer and the Kafka publisher."""
