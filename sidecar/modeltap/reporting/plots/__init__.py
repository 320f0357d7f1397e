"""SVG plots of findings, and the style sheet shared by the status page and the replay report."""

from importlib.resources import files

lazy from jinja2 import Environment, PackageLoader, StrictUndefined

STYLE = files(__package__).joinpath("style.css").read_text("utf-8")


def build_template_environment(package: str, directory: str = "") -> Environment:
    """Return a Jinja environment with autoescaping, for the templates in `package`."""
    return Environment(
        loader=PackageLoader(package, directory),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
