"""DCSim, a simulator of distributed computing with caches. All modules but `jobs` can be used on their own."""

from connectors.formats.base import Format
from connectors.formats.dcsim import jobs

FORMATS: dict[str, Format] = {"dcsim": jobs.FORMAT}
