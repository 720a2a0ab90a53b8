"""OpenAPI's path templates, in which a parameter never spans a slash."""

import re
from functools import cached_property
from urllib.parse import unquote

PARAMETER = re.compile(r"\{[^{}/]*\}")


class Template:
    def __init__(self, text: str) -> None:
        self._segments = [
            [unquote(literal) for literal in PARAMETER.split(segment)]
            for segment in text.split("/")
        ]
        self.shape = "/".join("{_}".join(literals) for literals in self._segments)
        """The same for templates that differ only in their parameters' names."""

    @property
    def precedence(self) -> list[tuple[int, int]]:
        """The least wins: from the left, text before a parameter, and more text before less."""
        return [(len(each) > 1, -len("".join(each))) for each in self._segments]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile("/".join(map(_segment_pattern, self._segments)))


def _segment_pattern(literals: list[str]) -> str:
    first, *rest = map(re.escape, literals)
    # The earliest place for each literal is as good as any, so nothing need backtrack.
    middle = "".join(f"(?>[^/]+?{literal})" for literal in rest[:-1])
    return f"{first}{middle}[^/]+{rest[-1]}" if rest else first
