"""The values of the site's `{{< var >}}` shortcodes: its version, citation and address."""

import re
import subprocess
from pathlib import Path

from seulab.io import files
from seulab.versions import __version__

#: A remote on a public host, as a URL or in scp's syntax. Credentials are outside its groups.
_REMOTE_PATTERN = re.compile(
    r"(?:https?://(?:[^/]*@)?(?P<web_host>[\w-]+(?:\.[\w-]+)+(?::\d+)?)/"
    r"|ssh://(?:[^/]*@)?(?P<ssh_host>[\w-]+(?:\.[\w-]+)+)(?::\d+)?/"
    r"|[\w-]+@(?P<scp_host>[\w-]+(?:\.[\w-]+)+):)"
    r"(?P<path>\w[\w./-]*?)(?:\.git)?/?",
    re.ASCII,
)


def find_repository_url(project_directory: Path) -> str | None:
    """Return the web address of the git remote `origin`, or None if there is no such address."""
    command = ["git", f"--git-dir={project_directory / '.git'}", "config", "remote.origin.url"]
    try:
        remote = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        return None
    if not (match := _REMOTE_PATTERN.fullmatch(remote)):
        return None
    return f"https://{match['web_host'] or match['ssh_host'] or match['scp_host']}/{match['path']}"


def build_site_variables(project_directory: Path) -> dict[str, str]:
    """Return each variable's Markdown, from `CITATION.cff`, the package and the git remote."""
    citation = files.read_yaml(project_directory / "CITATION.cff")
    url = find_repository_url(project_directory)
    authors = " and ".join(
        author.get("name") or f"{author['given-names']} {author['family-names']}"
        for author in citation["authors"]
    )
    reference = f"{authors}. *{citation['title']}*, version {__version__}. Computer software."
    return {
        "version": __version__,
        "licence": citation["license"],
        "citation": f"{reference} <{url}>" if url else reference,
        "source_link": f"· [Source]({url})" if url else "",
        "install_target": f"git+{url}" if url else ".",
        "install_context": "With Python 3.15" + ("" if url else ", in a clone of the repository"),
    }
