from moorage.api.meta.objects import Note
from moorage.report.messages import draw_notes
from moorage.report.screen import Screen


def test_a_flood_of_notes_is_cut_short_without_hiding_another_level():
    notes = [Note("assumed", f"note {n}") for n in range(100)] + [Note("warning", "look\x07")]
    lines = draw_notes(notes, Screen()).splitlines()
    assert lines[-3:] == [
        "assumed: note 29",
        "assumed: 70 more are not shown.",
        r"warning: look\x07",
    ]
