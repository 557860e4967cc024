"""`python -m erelong`."""

from erelong.cli import main

main()
