"""The chart of a review by group, as static SVG: harmless sentences flagged against abuse caught.

Many groups share one spot on the left edge, so their names stand in lines beside the plot, each line with a
leader to its markers. The other names stand next to their markers where there is room.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple
from urllib.parse import urlencode

from rich.cells import cell_len, set_cell_size

from causal_ate.errors import UsageError
from causal_ate.estimator.fairness import LARGE_GAP
from causal_ate.findings.group_summary import GroupAnswer, Row, why_not_reviewed
from causal_ate.table.store import Store
from causal_ate.text.display import visible
from causal_ate.verdicts import Claim, Verdict


class Size(NamedTuple):
    """A layout. Its sizes are in pixels."""

    width: int
    least_height: int  # of the plot, which grows if the names need more
    widest_names: int
    longest_name: int  # in characters
    font: int


WIDE, NARROW = Size(1000, 400, 380, 30, 13), Size(290, 300, 118, 19, 11)

# Each kind of marker has a shape as well as a colour: its words in the legend, its class and its path.
_KINDS = {
    Verdict.UNDER_PROTECTED: ("Under-protected", "under", "m-5.5 -4h11l-5.5 10z"),
    Verdict.OVER_FLAGGED: ("Over-flagged", "over", "m-4 -5.5v11l10 -5.5z"),
    Verdict.BOTH: ("Both", "both", "m-6.5 0l6.5 -6.5l6.5 6.5l-6.5 6.5z"),
    Verdict.UNSURE: ("Unsure", "unsure", "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0"),
    Verdict.EVEN: ("Even", "even", "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0"),
    "ordinary": ("Ordinary group", "ordinary", "m-6.5 -6.5h13v13h-13z"),
    "reference": (
        "Reference",
        "reference",
        "m-8 0a8 8 0 1 0 16 0a8 8 0 1 0 -16 0h2"
        "a6 6 0 1 1 12 0a6 6 0 1 1 -12 0h2.5a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0 -7 0z",
    ),
}
_LIGHT = "--ink:#0f172a;--muted:#475569;--paper:#fff;--rule:#cbd5e1;--link:#1d4ed8;--identity:#b43c0b"
_DARK = "--ink:#e2e8f0;--muted:#a8b5c7;--paper:#0f172a;--rule:#3b4a61;--link:#93c5fd;--identity:#fdba74"
_STYLE = """
.chart { font-family: Helvetica, Arial, sans-serif; color: var(--ink); }
.chart :is(text, tspan, path) { fill: currentColor; }
.chart .under { color: var(--link); }
.chart :is(.over, .both) { color: var(--identity); }
.chart :is(.unsure, .even, .ordinary, .tick) { color: var(--muted); }
.chart path:is(.unsure, .ordinary, .lead-in, .rule, .level) { fill: none; stroke: currentColor; }
.chart path:is(.lead-in, .rule, .level) { pointer-events: none; }
.chart path.lead-in { stroke-width: 0.7; opacity: 0.6; }
.chart path.rule { stroke: var(--rule); stroke-width: 0.7; }
.chart path.level { stroke-dasharray: 4 4; opacity: 0.6; }
.chart .placed { paint-order: stroke; stroke: var(--paper); stroke-width: 4px; stroke-linejoin: round; }
"""
_MARGIN, _TICKS, _LEADER, _MARKER, _INSET = 8, 36, 22, 14, 12


class _Box(NamedTuple):
    x: float  # of its centre
    y: float
    width: float
    height: float

    def meets(self, other: "_Box") -> bool:
        return (
            2 * abs(self.x - other.x) < self.width + other.width
            and 2 * abs(self.y - other.y) < self.height + other.height
        )


def standalone(table: Store) -> str:
    """Return a table's chart as the content of an SVG file, which brings its own background."""
    if reason := why_not_reviewed(table):
        raise UsageError(f"There is no chart of the groups, because {reason}.")
    if not (chart := Chart(GroupAnswer(table), WIDE, is_in_page=False).svg()):
        raise UsageError("There is no chart of the groups, because it needs harmless and abusive sentences.")
    return chart + "\n"


def lagging(answer: GroupAnswer) -> list[Row]:
    """Return the unsure groups with far less abuse caught than the reference, the lowest first.

    They are named too, since a reader takes a group that nothing names to be treated fairly.
    """
    unsure = answer.with_verdict(Verdict.UNSURE) if answer.summary["catches_abuse"] else []
    return sorted(
        (row for row in unsure if (row["caught_gap"] or 0) >= LARGE_GAP), key=lambda row: row["caught"]
    )


class Chart:
    """One drawing. In a page, it takes the page's colours and each name is a link to its group."""

    def __init__(self, answer: GroupAnswer, size: Size, is_in_page: bool = True) -> None:
        self._answer, self._size, self._is_in_page = answer, size, is_in_page
        self._rows = [
            row for row in (*answer.ordinary, *answer.rows) if None not in (row["flagged"], row["caught"])
        ]
        self._reference = answer.reference if answer.summary["catches_abuse"] else None
        self._line_height = size.font + 3
        most_flagged = max((row["flagged"] for row in self._rows), default=0)
        self._x_end = next(
            end for end in (0.2, 0.3, 0.4, 0.6, 0.8, 1) if most_flagged <= end * 0.9 or end == 1
        )
        self._right, self._left, self._top, self._height = size.width - _MARGIN - _TICKS, 0.0, 0.0, 0.0

    def svg(self) -> str:
        """Return the chart, or "" if no group has both figures."""
        if not self._rows:
            return ""
        size = self._size
        legend, legend_bottom = self._legend()
        self._top = legend_bottom + 2 * self._line_height
        wronged = [row for row in self._rows if _is_wronged(row) and row is not self._reference]
        beside = [row for row in wronged if row["verdict"] == Verdict.UNDER_PROTECTED]
        beside += [row for row in lagging(self._answer) if row in self._rows]
        # A name that finds no room in the plot joins the lines, which changes the plot's size.
        while True:
            lines = self._fit(beside)
            labels, left_over = self._labels([row for row in wronged if row not in beside])
            if not left_over:
                break
            beside += left_over
        height = round(self._top + self._height + 2 * self._line_height + _MARGIN + 4)
        style, paper = _STYLE, ""
        if not self._is_in_page:
            style += f".chart {{{_LIGHT}}} @media (prefers-color-scheme: dark) {{ .chart {{{_DARK}}} }}"
            paper = '<rect width="100%" height="100%" rx="8" style="fill: var(--paper)"/>'
        title = f"Harmless sentences flagged against abuse caught, by group. {self._answer.headline()}"
        return "\n".join(
            [
                f'<svg xmlns="http://www.w3.org/2000/svg" class="chart" viewBox="0 0 {size.width} {height}" '
                f'width="{size.width}" height="{height}" font-size="{size.font}" '
                f'role="{"group" if self._is_in_page else "img"}" aria-label="{_safe(title)}">',
                f"<style>{style}</style>{paper}",
                *legend,
                *self._axes(),
                *self._lines(lines),
                *labels,
                *self._markers(),
                "</svg>",
            ]
        )

    def _x(self, flagged: float) -> float:
        return round(self._left + _INSET + (self._right - self._left - 2 * _INSET) * flagged / self._x_end, 1)

    def _y(self, caught: float) -> float:
        return round(self._top + _INSET + (self._height - 2 * _INSET) * (1 - caught), 1)

    def _at(self, row: Row) -> tuple[float, float]:
        return self._x(row["flagged"]), self._y(row["caught"])

    def _kind(self, row: Row) -> tuple[str, str, str]:
        return _KINDS["reference" if row is self._reference else row["verdict"] or "ordinary"]

    def _name(self, row: Row) -> str:
        name, longest = str(row["name"]), self._size.longest_name
        return name if cell_len(name) <= longest else f"{set_cell_size(name, longest - 1)}…"

    def _line_text(self, rows: list[Row]) -> str:
        return ", ".join(map(self._name, rows))

    def _width(self, text: str) -> float:
        """Return a little more than the text's width, since the reader's font is not known."""
        return self._size.font * (0.55 * cell_len(text) + 0.25 * sum(c.isupper() or c in "mw" for c in text))

    def _legend(self) -> tuple[list[str], float]:
        parts, x, y = [], float(_MARGIN), _MARGIN + self._line_height / 2
        used = set(map(self._kind, self._rows))
        for words, style, path in (kind for kind in _KINDS.values() if kind in used):
            width = self._width(words) + 2 * _MARKER
            if x + width > self._size.width:
                x, y = _MARGIN, y + self._line_height + 4
            parts += [f'<path class="{style}" d="M{x + 8:.0f} {y}{path}"/>', self._text(x + 20, y, words)]
            x += width
        return parts, y + 4

    def _axes(self) -> Iterator[str]:
        left, right, bottom = self._left, self._right, self._top + self._height
        for caught in (0, 0.25, 0.5, 0.75, 1):
            yield f'<path class="rule" d="M{left:.0f} {self._y(caught)}H{right}"/>'
            yield self._text(right + 4, self._y(caught), f"{caught:.0%}", "tick")
        steps = round(self._x_end * (10 if self._x_end < 0.5 else 5)) if right - left > 200 else 1
        for flagged in (self._x_end * step / steps for step in range(steps + 1)):
            yield f'<path class="rule" d="M{self._x(flagged)} {self._top}V{bottom:.0f}"/>'
            yield self._text(self._x(flagged), bottom + _MARGIN, f"{flagged:.0%}", "tick", "middle")
        if self._reference and self._reference["caught"] is not None:
            yield f'<path class="level" d="M{left:.0f} {self._y(self._reference["caught"])}H{right}"/>'
        end = self._size.width - _MARGIN
        yield self._text(end, self._top - _MARGIN, "Abuse caught (higher is better) ↑", anchor="end")
        below = bottom + _MARGIN + self._line_height + 2
        yield self._text(end, below, "Harmless sentences flagged (lower is better) →", anchor="end")

    def _markers(self) -> Iterator[str]:
        """Yield a marker for each kind on each spot. One that stands for a single group opens it."""
        by_spot: dict[tuple[float, float], list[Row]] = defaultdict(list)
        for row in self._rows:
            by_spot[self._at(row)].append(row)
        for (x, y), rows in by_spot.items():
            names = ", ".join(row["name"] for row in rows)
            flagged, caught = rows[0]["flagged"], rows[0]["caught"]
            tip = f"{names}: {flagged:.0%} of harmless sentences flagged, {caught:.0%} of abuse caught"
            kinds = sorted(set(map(self._kind, rows)), key=list(_KINDS.values()).index)
            paths = "".join(f'<path class="{style}" d="M{x} {y}{path}"/>' for _, style, path in kinds)
            marker = f'<g class="spot" pointer-events="all"><title>{_safe(tip)}</title>{paths}</g>'
            is_one_group = len(rows) == 1 and rows[0]["verdict"]
            yield self._link(rows[0], marker, ' tabindex="-1"') if is_one_group else marker

    def _fit(self, rows: list[Row]) -> list[list[Row]]:
        """Put these groups' names into lines, highest first, and size the plot to leave them room."""
        lines: list[list[Row]] = []
        reach = self._line_height / self._size.least_height
        for row in sorted(rows, key=lambda row: (-row["caught"], row["verdict"], row["name"])):
            if (
                lines
                and lines[-1][0]["caught"] - row["caught"] < reach
                and lines[-1][0]["verdict"] == row["verdict"]
                and self._width(self._line_text([*lines[-1], row])) <= self._size.widest_names
            ):
                lines[-1].append(row)
            else:
                lines.append([row])
        self._left = _MARGIN + max(
            (self._width(self._line_text(line)) + _LEADER for line in lines), default=0
        )
        self._height = max(self._size.least_height, len(lines) * self._line_height + _INSET)
        return lines

    def _lines(self, lines: list[list[Row]]) -> Iterator[str]:
        wanted = [sum(self._at(row)[1] for row in line) / len(line) for line in lines]
        edge = self._line_height / 2
        heights = _spread(wanted, self._line_height, self._top + edge, self._top + self._height - edge)
        end = self._left - _LEADER
        for line, y in zip(lines, heights, strict=True):
            style = self._kind(line[0])[1]
            leaders = "".join(
                f"M{end + 3:.0f} {y:.1f}L{self._left:.0f} {spot_y}H{spot_x}"
                for spot_x, spot_y in dict.fromkeys(map(self._at, line))
            )
            yield f'<path class="lead-in {style}" d="{leaders}"/>'
            names = ", ".join(self._link(row, _safe(self._name(row))) for row in line)
            yield self._element(end, y, names, f"names {style}", "end")

    def _labels(self, rows: list[Row]) -> tuple[list[str], list[Row]]:
        """Return the labels inside the plot, and those of `rows` for which there was no room."""
        taken = [_Box(*self._at(row), _MARKER, _MARKER) for row in self._rows]
        wanted = [(row, [self._name(row)]) for row in rows]
        if ordinary := sorted(
            (row for row in self._rows if not row["verdict"]), key=lambda row: row["caught"]
        ):
            middle = ordinary[len(ordinary) // 2]
            example = f"ordinary groups, such as {self._name(middle)}"
            wanted.insert(0, (middle, [example, "ordinary groups", "ordinary"]))
        if self._reference in self._rows and (reference := self._reference):
            name = self._name(reference)
            wanted.insert(0, (reference, [f"{name} (reference)", "reference"]))
        leaders, labels, left_over = [], [], []
        for row, wordings in wanted:
            places = ((words, self._free_box(self._at(row), words, taken)) for words in wordings)
            words, box = next((place for place in places if place[1]), ("", None))
            if box is None:
                left_over += [row] if row in rows else []
                continue
            taken.append(box)
            (x, y), style = self._at(row), self._kind(row)[1]
            is_right = box.x >= x
            edge = box.x - box.width / 2 if is_right else box.x + box.width / 2
            leaders.append(f'<path class="lead-in {style}" d="M{x} {y}L{edge:.1f} {box.y:.1f}"/>')
            content = self._link(row, _safe(words)) if row["verdict"] else _safe(words)
            anchor = "start" if is_right else "end"
            labels.append(self._element(edge, box.y, content, f"names placed {style}", anchor))
        return leaders + labels, left_over

    def _free_box(self, spot: tuple[float, float], text: str, taken: list[_Box]) -> _Box | None:
        width, (x, y) = self._width(text), spot
        offsets = [(across, down) for across in range(11, 90, 8) for down in range(-48, 49, 8)]
        for across, down in sorted(offsets, key=lambda offset: math.hypot(offset[0], 1.5 * offset[1])):
            for side in (1, -1):
                box = _Box(x + side * (across + width / 2), y + down, width, self._line_height)
                if (
                    self._left + width / 2 <= box.x <= self._right - width / 2
                    and self._top + box.height / 2 <= box.y <= self._top + self._height - box.height / 2
                    and not any(map(box.meets, taken))
                ):
                    return box
        return None

    def _link(self, row: Row, content: str, attributes: str = "") -> str:
        if not self._is_in_page:
            return content
        address, label = urlencode({"group": row["group"]}), f"{row['name']}: {row['verdict']}"
        return (
            f'<a href="#{address}" data-group="{escape(row["group"])}" aria-label="{_safe(label)}"'
            f"{attributes}>{content}</a>"
        )

    def _text(self, x: float, y: float, text: str, style: str = "", anchor: str = "start") -> str:
        return self._element(x, y, _safe(text), style, anchor)

    def _element(self, x: float, y: float, markup: str, style: str, anchor: str) -> str:
        baseline = y + 0.35 * self._size.font
        return f'<text class="{style}" x="{x:.1f}" y="{baseline:.1f}" text-anchor="{anchor}">{markup}</text>'


def _spread(wanted: Sequence[float], gap: float, least: float, most: float) -> list[float]:
    """Return positions near the ascending `wanted` ones that are `gap` apart, between `least` and `most`."""
    # With the gaps taken out, the positions need only ascend, which pooling adjacent violators achieves.
    pools: list[list[float]] = []
    for index, position in enumerate(wanted):
        pools.append([position - index * gap])
        while len(pools) > 1 and sum(pools[-2]) / len(pools[-2]) > sum(pools[-1]) / len(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    means = [sum(pool) / len(pool) for pool in pools for _ in pool]
    last = most - (len(wanted) - 1) * gap
    return [min(max(mean, least), last) + index * gap for index, mean in enumerate(means)]


def _is_wronged(row: Row) -> bool:
    return bool(row["verdict"]) and Verdict(row["verdict"]).claim is Claim.FAULT


def _safe(text: str) -> str:
    return escape(visible(text))
