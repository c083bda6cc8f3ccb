"""`dropline schema`: the JSON Schema of dropline.yaml, for editors."""

import click

from dropline.config.schema import as_json


@click.command()
def schema() -> None:
    """Print the JSON Schema of dropline.yaml.

    `init` saves it in the home, where editors find it. After an upgrade: dropline schema > dropline.schema.json
    """
    click.echo(as_json(), nl=False)
