"""`python -m anchorflow` is the `anchorflow` command."""

from anchorflow.cli.main import main

if __name__ == "__main__":
    main()
