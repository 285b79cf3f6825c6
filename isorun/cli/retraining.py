"""The verb retrain."""

import typer


def register(app: typer.Typer) -> None:
    pass
