"""Render templates. Everything is escaped, and a page may load nothing from anywhere."""

import base64
import functools
import hashlib
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup, escape

from weaklink.page.colours import DARK, LIGHT
from weaklink.page.overlays import palette
from weaklink.page.thumbnails import is_black
from weaklink.wording import counted, points, printable, share

COMMON_SCRIPT = "page/templates/page.js"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("weaklink", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Control characters are not allowed in XML.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {
        "share": share,
        "points": points,
        "counted": counted,
        "count": "{:,}".format,
        "jpeg": _jpeg,
        "inset": _inset,
        "css_colour": lambda colour: f"#{bytes(colour).hex()}" if colour else "transparent",
        "with_code": _with_code,
    }
    environment.tests["prefixed"] = str.startswith
    environment.tests["black"] = is_black
    environment.globals |= {"zip": zip, "palette": palette, "colour": LIGHT, "dark_colour": DARK}
    return environment


def _jpeg(data: bytes) -> str:
    return Markup(f"data:image/jpeg;base64,{base64.b64encode(data).decode()}")


def _inset(box: Sequence[float]) -> str:
    """From left, top, right and bottom in fractions, to CSS. What lies outside the picture is cut off."""
    left, top, right, bottom = (min(max(side, 0), 1) for side in box)
    return " ".join(f"{side:.1%}" for side in (top, 1 - right, 1 - bottom, left))


def _with_code(text: str) -> Markup:
    """A command between backquotes is set as code. All of the text is still escaped."""
    escaped = str(escape(printable(text)))
    return Markup(re.sub(r"`((?:weaklink |audit\.)[^`]*)`", r"<code>\1</code>", escaped))


def render(template: str, scripts: Sequence[str] = (), **values: Any) -> str:
    """`template` and `scripts` are paths within the package, such as "audit/report/report.html"."""
    package = files("weaklink")
    script = "\n".join(package.joinpath(x).read_text("utf-8") for x in (COMMON_SCRIPT, *scripts))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return (
        _environment()
        .get_template(template)
        .render(values, script=Markup(script), script_hash=digest)
    )
