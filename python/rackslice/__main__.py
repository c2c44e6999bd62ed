"""`python -m rackslice`."""

from rackslice._cli import main

main()
