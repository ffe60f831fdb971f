"""The page's template, compiled on import, which a run does while its programs compile."""

import importlib.resources

import jinja2

from research.report.page import formulas


def asset(name: str) -> str:
    """The text of an HTML, CSS or JavaScript file in this folder."""
    return (importlib.resources.files("research.report.page") / name).read_text("utf-8")


def with_minus(number: str) -> str:
    """Replaces a number's hyphens by minus signs, and a lone hyphen by a dash."""
    return number.replace("-", "–" if number.strip() == "-" else "−")


_ENVIRONMENT = jinja2.Environment(
    autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
)
_ENVIRONMENT.filters |= {"with_formulas": formulas.to_html, "with_minus": with_minus}
_ENVIRONMENT.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
PAGE = _ENVIRONMENT.from_string(asset("page.html"))
