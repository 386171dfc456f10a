"""The listing of the Stan sources on the model's page."""

from pathlib import Path

from seulab.site.page import Markdown

_ROOT = Path(__file__).parents[1]


def show_stan_sources() -> Markdown:
    """Return a titled code block for each program in `stan/`, and then for each included file."""
    paths = sorted(_ROOT.glob("stan/**/*.stan"), key=lambda path: (len(path.parts), path))
    return Markdown(
        "\n".join(
            f'```{{.stan filename="{path.relative_to(_ROOT).as_posix()}"}}\n'
            f"{path.read_text(encoding='utf-8').rstrip()}\n```\n"
            for path in paths
        )
    )
