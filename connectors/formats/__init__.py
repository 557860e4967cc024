"""The log formats. A new one is a module in this package and a line in this table."""

from connectors.formats import htcondor, pbs, sacct, swf
from connectors.formats.base import Format

FORMATS: dict[str, Format] = {
    "swf": swf.FORMAT,
    "sacct": sacct.FORMAT,
    "htcondor": htcondor.FORMAT,
    "pbs": pbs.FORMAT,
}
