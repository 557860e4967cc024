"""What Slurm prints and logs."""

from connectors.formats.base import Format
from connectors.formats.slurm import sacct

FORMATS: dict[str, Format] = {"sacct": sacct.FORMAT}
