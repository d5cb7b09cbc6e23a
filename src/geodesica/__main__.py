"""`python -m geodesica` is the command line."""

from geodesica.cli import main

main()
