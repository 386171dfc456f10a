"""Edit what Quarto has rendered: add figures for phones, and remove code from the search index."""

import html
import json
import re
from collections import defaultdict
from pathlib import Path

from seulab.io import files

#: The last chunk of a PNG. Decoders ignore what follows it.
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_FIGURE_PATTERN = re.compile(r'(?<!px\)">)<img src="([^":]+_files/[^"]+\.png)"[^>]*>')
_UNINDEXED_PATTERN = re.compile(
    r'<details class="code-fold">.*?</details>|<a [^>]*class="download".*?</a>', re.DOTALL
)
_MATH_PATTERN = re.compile(r"<math\b.*?</math>", re.DOTALL)


def postprocess_site(site_directory: Path) -> None:
    """Edit the pages and the search index in `site_directory`. A second call changes nothing."""
    index_path = site_directory / "search.json"
    entries = json.loads(index_path.read_bytes())
    entries_by_page = defaultdict(list)
    for entry in entries:
        entries_by_page[entry["href"].partition("#")[0]].append(entry)
    for path in site_directory.rglob("*.html"):
        source = path.read_text(encoding="utf-8")
        if (edited := _add_narrow_figures(source, path.parent)) != source:
            files.write_text(path, edited)
        replacements = _list_index_replacements(source)
        for entry in entries_by_page[path.relative_to(site_directory).as_posix()]:
            text = html.unescape(entry["text"])
            for old, new in replacements:
                text = text.replace(old, new)
            entry["text"] = html.escape(text.strip(), quote=False)
    files.write_text(index_path, json.dumps(entries, ensure_ascii=False))


def _add_narrow_figures(source: str, directory: Path) -> str:
    """Split each image of `seulab.site.page.encode_figure`, and show its second on phones."""

    def replace_image(match: re.Match[str]) -> str:
        wide_url, narrow_url = match[1], match[1].removesuffix(".png") + "-narrow.png"
        wide, _, narrow = (directory / wide_url).read_bytes().partition(_PNG_END)
        if narrow:
            (directory / narrow_url).write_bytes(narrow)
            (directory / wide_url).write_bytes(wide + _PNG_END)
        if not (directory / narrow_url).exists():
            return match[0]
        narrow_source = f'<source srcset="{narrow_url}" media="(max-width: 600px)">'
        return f'<a href="{wide_url}"><picture>{narrow_source}{match[0]}</picture></a>'

    return _FIGURE_PATTERN.sub(replace_image, source)


def _list_index_replacements(source: str) -> list[tuple[str, str]]:
    """Return the text that Quarto indexes but a reader does not see, and what replaces each."""
    replacements = {_extract_text(element): "" for element in _UNINDEXED_PATTERN.findall(source)}
    for formula in _MATH_PATTERN.findall(source):  # Its TeX source follows it, as an annotation.
        replacements[_extract_text(formula)] = _extract_text(formula.partition("<annotation")[0])
    return sorted(replacements.items(), key=lambda pair: -len(pair[0]))


def _extract_text(element: str) -> str:
    return html.unescape(re.sub(r"<[^>]*>", "", element)).strip()
