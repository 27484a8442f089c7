"""HTML templates in which every value is escaped, and its hidden characters are spelt out."""

from datetime import UTC, datetime

import jinja2

from toolbound.core.visible import visible
from toolbound.display import wording


def templates_of(package: str) -> jinja2.Environment:
    """Load the `templates` folder of a package, with the filters that put figures in words."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(
        duration=wording.duration,
        dollars=wording.dollars,
        counted=wording.counted,
        as_json=wording.as_json,
        as_text=wording.as_text,
        listed=wording.listed,
        percent=wording.percent,
        brief=wording.brief,
        grouped="{:,}".format,
        utc=lambda at: datetime.fromtimestamp(at, UTC),
    )
    return templates


def _as_text(value: object) -> object:
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return visible(str(value)) if is_text else value
