"""A command whose `--help` lists its options by job."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import click


class SectionedCommand(click.Command):
    def __init__(self, *args: Any, sections: Mapping[str, str], **kwargs: Any) -> None:
        """`sections` gives each heading the long names of its options, with spaces between them."""
        super().__init__(*args, **kwargs)
        self.sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {name: each.get_help_record(ctx) for each in self.get_params(ctx) for name in each.opts}
        for heading, names in self.sections.items():
            with formatter.section(heading):
                formatter.write_dl([record for name in names.split() if (record := records[name])])
