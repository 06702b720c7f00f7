"""Filling in a report's template. Everything is escaped unless the template says otherwise."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def page(template: str, **values: Any) -> str:
    templates = Environment(
        loader=PackageLoader("evenhand.report", "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template(template).render(**values)
