"""`python -m convlower`."""

from convlower.cli import main

if __name__ == "__main__":
    main(prog_name="convlower")
