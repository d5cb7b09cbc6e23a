"""`python -m geodesica` is the command line."""

from geodesica.cli import main

if __name__ == "__main__":
    main()
