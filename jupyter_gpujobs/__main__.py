"""`python -m jupyter_gpujobs`, which is the `gpujobs` command."""

from .cli import main

if __name__ == "__main__":
    main()
