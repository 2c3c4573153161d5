"""`python -m adaptive_nv` is the `adaptive-nv` command."""

from adaptive_nv.cli.main import main

if __name__ == "__main__":
    main()
