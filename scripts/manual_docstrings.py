"""How the reference reads our docstrings. mkdocs.yml gives this to griffe, mkdocstrings' parser."""

import re
import textwrap
from typing import Any

import griffe

# From its heading to the next section's, or to the end.
_RESULT_SECTION = re.compile(r"^((?:Returns|Yields)\n-+\n)(.*?)(?=\n\n[\w ]+\n-{3,}\n|\Z)", re.MULTILINE | re.DOTALL)


def _with_type_line(section: re.Match[str]) -> str:
    heading, body = section.groups()
    has_type_line = re.match(r"[^-\n].*\n    \S", body)
    return section[0] if has_type_line else f"{heading}:\n{textwrap.indent(body, '    ')}"


class ProseResults(griffe.Extension):
    """A Returns section of ours is prose, which griffe would take for a type. A lone colon means the signature's."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = _RESULT_SECTION.sub(_with_type_line, obj.docstring.value)
