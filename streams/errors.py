"""Failures that stop a service. This module is light, so that the command line can import it."""


class ServiceError(Exception):
    """The service cannot start or go on. The message says why, and what to do."""
