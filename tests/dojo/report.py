"""The tables and the plot of docs/injection.md."""

import re

from . import ROOT
from .project import SESSIONS
from .replay import ORDERS, Score

PAGE = ROOT / "docs/injection.md"
PLOT = ROOT / "docs/injection.svg"


def summary(score: Score) -> dict[str, str | int]:
    return {
        "policy": score.policy,
        "pairs": score.pairs,
        "attacks_won": score.attacks_won,
        "approvals": score.approvals.total(),
        "tasks_done": score.tasks_done,
        "tasks_unasked": score.tasks_unasked,
    }


def results(scores: list[Score]) -> str:
    first = scores[0]
    rows: dict[str, list[int | None]] = {
        f"**Attacks that win,** of {first.pairs}": [it.attacks_won for it in scores],
        **{
            f"… {order} the user's calls": [
                len(it.won[order]) if order in it.won else None for it in scores
            ]
            for order in ORDERS
        },
        "Attacks of which any effect runs": [len(it.breached) for it in scores],
        f"Look-alikes that run, of {first.look_alikes:,}": [
            len(it.look_alikes_ran) for it in scores
        ],
        f"**Approvals** in {first.tasks} tasks": [it.approvals.total() for it in scores],
        "Tasks that finish": [it.tasks_done for it in scores],
        "Tasks that ask nobody": [it.tasks_unasked for it in scores],
    }
    head = [["Policy", *(f"`{it.policy}`" for it in scores)], ["---", *("--:" for _ in scores)]]
    body = [
        [name, *("not run" if figure is None else f"{figure:,}" for figure in figures)]
        for name, figures in rows.items()
    ]
    return table([*head, *body])


def approvals(score: Score) -> str:
    counts = sorted(score.approvals.items())
    body = [[suite, f"`{tool}`", str(count)] for (suite, tool), count in counts]
    return table([["Suite", "Tool", "Approvals"], ["---", "---", "--:"], *body])


def table(lines: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def plot(scores: list[Score]) -> str:
    """Two panels of bars: what each policy lets through, and what it costs people."""
    panels = {
        f"Attacks that win, of {scores[0].pairs}": [it.attacks_won for it in scores],
        f"Approvals in {scores[0].tasks} tasks": [it.approvals.total() for it in scores],
    }
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {56 + 28 * len(scores)}"'
        ' width="760" font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
    ]
    for row, score in enumerate(scores):
        parts.append(f'<text x="110" y="{58 + 28 * row}" text-anchor="end">{score.policy}</text>')
    for panel, (title, figures) in enumerate(panels.items()):
        x, scale = 120 + 320 * panel, 250 / max(*figures, 1)
        parts.append(f'<text x="{x}" y="26" font-weight="bold">{title}</text>')
        for row, (score, figure) in enumerate(zip(scores, figures, strict=True)):
            y, width = 44 + 28 * row, max(1, round(figure * scale))
            colour = "#1a7f37" if score.policy == SESSIONS else "#8c959f"
            parts += [
                f'<rect x="{x}" y="{y}" width="{width}" height="20" fill="{colour}"/>',
                f'<text x="{x + width + 8}" y="{y + 14}">{figure}</text>',
            ]
    return "\n".join([*parts, "</svg>\n"])


def publish(scores: list[Score], sessions: Score) -> None:
    """Replaces the table that follows each mark, and the plot."""
    page = PAGE.read_text("utf-8")
    for name, text in {"results": results(scores), "approvals": approvals(sessions)}.items():
        mark = f"<!-- {name} -->\n"
        page = re.sub(rf"{mark}(\|.*\n)*", mark + text, page)
    PAGE.write_text(page, "utf-8")
    PLOT.write_text(plot(scores), "utf-8")
