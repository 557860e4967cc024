"""HTCondor's event logs and job history."""

from connectors.formats.base import Format
from connectors.formats.htcondor import classic

FORMATS: dict[str, Format] = {"htcondor": classic.FORMAT}
