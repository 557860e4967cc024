"""The log formats, in the order in which they are tried. A new one is a module and a line in a table."""

from connectors.formats import htcondor, slurm, swf
from connectors.formats.base import Format
from connectors.formats.pbs import accounting

FORMATS: dict[str, Format] = {
    "swf": swf.FORMAT,
    **slurm.FORMATS,
    **htcondor.FORMATS,
    "pbs": accounting.FORMAT,
}
