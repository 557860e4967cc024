"""Forecasts of when a cluster job will start and how long it will run."""
