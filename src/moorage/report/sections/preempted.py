"""Who made way for whom."""

from moorage.questions.summary import Summary
from moorage.questions.wording import counted, some
from moorage.report.page import Page
from moorage.report.screen import Span

_MOST = 10


def draw(page: Page, summary: Summary) -> None:
    if not summary.preempted:
        return
    page.heading("Preempted")
    ranked = sorted(summary.preempted, key=lambda each: -each.count)
    for each in ranked[:_MOST]:
        lost = "gives way" if each.subject.kind == "Pod" else f"loses {counted(each.count, 'pod')}"
        text = f"{lost} to {each.by} on {some(each.nodes)}"
        page.text(text, lead=Span(str(each.subject), "doubt"))
    if others := ranked[_MOST:]:
        page.text(f"Not shown: {counted(sum(each.count for each in others), 'more pod')}.", "faint")
