"""The manual's commands run as those of the command line's own tests do."""

from cli.conftest import folder, run
from cli.test_docs import run_all

__all__ = ["folder", "run", "run_all"]
