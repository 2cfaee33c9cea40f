"""`python -m revertase` is the `revertase` command."""

from revertase.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
