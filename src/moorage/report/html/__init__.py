"""Render a plan as one self-contained HTML page. All text is escaped, so none acts as markup."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from importlib.resources import files
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from moorage.api.meta.objects import Note
from moorage.api.meta.times import format_time
from moorage.api.wording import counted, listed, money, rounded, some
from moorage.questions.cost.result import CostReport
from moorage.questions.plan.bill import HOURS_A_MONTH
from moorage.questions.plan.result import Summary
from moorage.questions.request import PlanRequest
from moorage.report import cost_sentences, cost_tables, prices
from moorage.report.html.command import describe_command
from moorage.report.html.lists import make_lists
from moorage.report.html.node_map import map_nodes, shares
from moorage.report.html.overview import make_overview, reserved_shares
from moorage.report.html.pending import pending_rows
from moorage.report.screen import Screen
from moorage.report.sections.capacity import percent
from moorage.report.sections.fleet import describe_left_behind, ranked_members
from moorage.report.sections.outage import displaced_remarks, lose_flag, ranked, why_blocked
from moorage.report.sections.reservations import ADOPTION
from moorage.report.verdict import on_clusters, pending_parts

if TYPE_CHECKING:
    from moorage.questions.explain.remedies import Remedy

# The files of each kind are joined in this order. The scripts share one scope.
_STYLES = (
    "theme.css",
    "page.css",
    "nodes.css",
    "details.css",
    "tables.css",
    "sections.css",
    "cost.css",
    "narrow.css",
    "print.css",
)
_SCRIPTS = (
    "elements.js",
    "facts.js",
    "query.js",
    "lists.js",
    "sortable.js",
    "details.js",
    "nodes.js",
    "page.js",
)


def render_page(
    summary: Summary,
    notes: Sequence[Note],
    now: float,
    request: PlanRequest | None = None,
    cost: CostReport | None = None,
    remedies: Mapping[str, "Remedy"] | None = None,
) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "digest": _digest}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    wording = (counted, listed, money, rounded, some)
    of_totals = (on_clusters, pending_parts, percent, reserved_shares, shares)
    of_outages = (displaced_remarks, lose_flag, ranked, why_blocked)
    helpers = (*wording, *of_totals, *of_outages, describe_left_behind, ranked_members)
    environment.globals |= {helper.__name__: helper for helper in helpers}
    environment.globals |= {
        "prices": prices,
        "cost_sentences": cost_sentences,
        "cost_tables": cost_tables,
        "hours_a_month": HOURS_A_MONTH,
        "adoption": ADOPTION,
    }
    overview = make_overview(summary, pending_rows(summary, remedies or {}, request))
    node_map = map_nodes(overview.clusters)
    return environment.get_template("page.html").render(
        overview=overview,
        fleet=summary.fleet,
        outage=summary.outage,
        losses=summary.losses,
        uncounted=summary.all_uncounted,
        map=node_map,
        lists=make_lists(overview, node_map),
        command=request and describe_command(request),
        cost=cost,
        notes=notes,
        now=format_time(now),
        style=_inline("styles", _STYLES),
        theme_script=_inline("scripts", ["theme.js"]),
        script=_inline("scripts", _SCRIPTS),
    )


def _inline(folder: str, names: Sequence[str]) -> Markup:
    return Markup("".join((files(__package__) / folder / n).read_text("utf-8") for n in names))


def _digest(script: str) -> Markup:
    return Markup(b64encode(sha256(script.encode()).digest()).decode())


def _printable(value: object) -> object:
    is_text = isinstance(value, str | tuple) and not isinstance(value, Markup)
    return Screen().safe(str(value)) if is_text else value
