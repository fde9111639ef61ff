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
from causal_ate.findings.group_summary import ReviewSummary, Row, why_not_reviewed
from causal_ate.table.store import Store
from causal_ate.text.display import visible
from causal_ate.verdicts import Claim, Verdict


class Layout(NamedTuple):
    """The dimensions of a chart for one width of screen, in pixels unless said otherwise."""

    width: int
    min_height: int  # of the plot, which grows if the names need more
    max_names_width: int  # of one line of names beside the plot
    max_name_length: int  # in characters
    font_size: int


WIDE = Layout(width=1000, min_height=400, max_names_width=380, max_name_length=30, font_size=13)
NARROW = Layout(width=290, min_height=300, max_names_width=118, max_name_length=19, font_size=11)


class _Marker(NamedTuple):
    """One kind of marker. Each has a shape as well as a colour, so that colour alone is never needed."""

    legend: str
    css_class: str
    path: str  # SVG path commands, relative to the marker's centre


_CIRCLE = "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0"
_BULLSEYE = (
    "m-8 0a8 8 0 1 0 16 0a8 8 0 1 0 -16 0h2"
    "a6 6 0 1 1 12 0a6 6 0 1 1 -12 0h2.5a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0 -7 0z"
)
_MARKERS = {
    Verdict.UNDER_PROTECTED: _Marker("Under-protected", "under", "m-5.5 -4h11l-5.5 10z"),
    Verdict.OVER_FLAGGED: _Marker("Over-flagged", "over", "m-4 -5.5v11l10 -5.5z"),
    Verdict.BOTH: _Marker("Both", "both", "m-6.5 0l6.5 -6.5l6.5 6.5l-6.5 6.5z"),
    Verdict.UNSURE: _Marker("Unsure", "unsure", _CIRCLE),
    Verdict.EVEN: _Marker("Even", "even", _CIRCLE),
    "ordinary": _Marker("Ordinary group", "ordinary", "m-6.5 -6.5h13v13h-13z"),
    "reference": _Marker("Reference", "reference", _BULLSEYE),
}
# The colours of a chart that stands alone. In a page, it takes them from assets/page.css.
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
# The blank border of the chart, in pixels, as are the next four.
_MARGIN = 8
# The room to the right of the plot for the labels of its vertical axis.
_TICK_LABEL_WIDTH = 36
# The room between the lines of names and the plot, which their leaders cross.
_LEADER_WIDTH = 22
# The side of the square around a marker that no label may cover.
_MARKER_SIZE = 14
# The room between the plot's edge and the ends of its axes, so that a marker at 0% or 100% is whole.
_INSET = 12
# The horizontal axis ends at the first of these shares that leaves a tenth of its length free.
_AXIS_ENDS = (0.2, 0.3, 0.4, 0.6, 0.8, 1)


class _Point(NamedTuple):
    x: float
    y: float


class _Box(NamedTuple):
    """A rectangle, given by its centre and its size."""

    x: float
    y: float
    width: float
    height: float

    def overlaps(self, other: "_Box") -> bool:
        return (
            2 * abs(self.x - other.x) < self.width + other.width
            and 2 * abs(self.y - other.y) < self.height + other.height
        )


def standalone_svg(table: Store) -> str:
    """Return a table's chart as the content of an SVG file, which brings its own background.

    A table with no review, or with test sentences of only one label, raises `UsageError`.
    """
    if reason := why_not_reviewed(table):
        raise UsageError(f"There is no chart of the groups, because {reason}.")
    if not (chart := Chart(ReviewSummary(table), WIDE, is_in_page=False).svg()):
        raise UsageError("There is no chart of the groups, because it needs harmless and abusive sentences.")
    return chart + "\n"


def lagging_groups(review: ReviewSummary) -> list[Row]:
    """Return the unsure groups with far less abuse caught than the reference, the lowest first.

    The report names them too, since a reader takes a group that nothing names to be treated fairly.
    """
    unsure = review.with_verdict(Verdict.UNSURE) if review.record["catches_abuse"] else []
    return sorted(
        (row for row in unsure if (row["caught_gap"] or 0) >= LARGE_GAP), key=lambda row: row["caught"]
    )


class Chart:
    """One drawing of a review by group, in one layout.

    With `is_in_page`, it takes the page's colours, and each name is a link that opens its group.
    """

    def __init__(self, review: ReviewSummary, layout: Layout, is_in_page: bool = True) -> None:
        self._review, self._layout, self._is_in_page = review, layout, is_in_page
        self._rows = [
            row for row in (*review.ordinary, *review.rows) if None not in (row["flagged"], row["caught"])
        ]
        self._reference = review.reference if review.record["catches_abuse"] else None
        self._line_height = layout.font_size + 3
        max_flagged = max((row["flagged"] for row in self._rows), default=0)
        self._x_end = next(end for end in _AXIS_ENDS if max_flagged <= end * 0.9 or end == 1)
        # These are the plot's edges. All but the right one depend on the legend and the names, so `svg` sets
        # them.
        self._right = layout.width - _MARGIN - _TICK_LABEL_WIDTH
        self._left, self._top, self._height = 0.0, 0.0, 0.0

    def svg(self) -> str:
        """Return the chart as an `svg` element, or "" if no group has both figures."""
        if not self._rows:
            return ""
        layout = self._layout
        legend, legend_bottom = self._draw_legend()
        self._top = legend_bottom + 2 * self._line_height
        wronged = [row for row in self._rows if _is_wronged(row) and row is not self._reference]
        named_beside = [row for row in wronged if row["verdict"] == Verdict.UNDER_PROTECTED]
        named_beside += [row for row in lagging_groups(self._review) if row in self._rows]
        # A name that finds no room in the plot joins the lines beside it, which changes the plot's size.
        while True:
            lines = self._arrange_lines(named_beside)
            labels, left_over = self._draw_labels([row for row in wronged if row not in named_beside])
            if not left_over:
                break
            named_beside += left_over
        height = round(self._top + self._height + 2 * self._line_height + _MARGIN + 4)
        style, background = _STYLE, ""
        if not self._is_in_page:
            style += f".chart {{{_LIGHT}}} @media (prefers-color-scheme: dark) {{ .chart {{{_DARK}}} }}"
            background = '<rect width="100%" height="100%" rx="8" style="fill: var(--paper)"/>'
        title = f"Harmless sentences flagged against abuse caught, by group. {self._review.headline()}"
        return "\n".join(
            [
                f'<svg xmlns="http://www.w3.org/2000/svg" class="chart" '
                f'viewBox="0 0 {layout.width} {height}" width="{layout.width}" height="{height}" '
                f'font-size="{layout.font_size}" '
                f'role="{"group" if self._is_in_page else "img"}" aria-label="{_escaped(title)}">',
                f"<style>{style}</style>{background}",
                *legend,
                *self._draw_axes(),
                *self._draw_lines(lines),
                *labels,
                *self._draw_markers(),
                "</svg>",
            ]
        )

    def _x(self, flagged: float) -> float:
        """Return the horizontal pixel coordinate of a share of harmless sentences flagged."""
        return round(self._left + _INSET + (self._right - self._left - 2 * _INSET) * flagged / self._x_end, 1)

    def _y(self, caught: float) -> float:
        """Return the vertical pixel coordinate of a share of abuse caught."""
        return round(self._top + _INSET + (self._height - 2 * _INSET) * (1 - caught), 1)

    def _position(self, row: Row) -> _Point:
        """Return the pixel coordinates of a group's marker."""
        return _Point(self._x(row["flagged"]), self._y(row["caught"]))

    def _marker(self, row: Row) -> _Marker:
        """Return a group's kind of marker: the reference's, that of its verdict, or the ordinary groups'."""
        return _MARKERS["reference" if row is self._reference else row["verdict"] or "ordinary"]

    def _short_name(self, row: Row) -> str:
        """Return a group's name, cut short with an ellipsis if it is too long for the layout."""
        name, max_length = str(row["name"]), self._layout.max_name_length
        return name if cell_len(name) <= max_length else f"{set_cell_size(name, max_length - 1)}…"

    def _line_width(self, rows: list[Row]) -> float:
        """Return the width in pixels of a line with these groups' names."""
        return self._text_width(", ".join(map(self._short_name, rows)))

    def _text_width(self, text: str) -> float:
        """Return a little more than the text's width in pixels, since the reader's font is not known."""
        n_wide_letters = sum(letter.isupper() or letter in "mw" for letter in text)
        return self._layout.font_size * (0.55 * cell_len(text) + 0.25 * n_wide_letters)

    def _draw_legend(self) -> tuple[list[str], float]:
        """Return the SVG elements of a legend for the markers in use, and the y coordinate of its bottom."""
        elements, x, y = [], float(_MARGIN), _MARGIN + self._line_height / 2
        used = set(map(self._marker, self._rows))
        for marker in (marker for marker in _MARKERS.values() if marker in used):
            width = self._text_width(marker.legend) + 2 * _MARKER_SIZE
            if x + width > self._layout.width:
                x, y = _MARGIN, y + self._line_height + 4
            elements.append(f'<path class="{marker.css_class}" d="M{x + 8:.0f} {y}{marker.path}"/>')
            elements.append(self._plain_text(x + 20, y, marker.legend))
            x += width
        return elements, y + 4

    def _draw_axes(self) -> Iterator[str]:
        """Yield the SVG elements of the grid, the axes' labels, and the reference's dashed level line."""
        left, right, bottom = self._left, self._right, self._top + self._height
        for caught in (0, 0.25, 0.5, 0.75, 1):
            yield f'<path class="rule" d="M{left:.0f} {self._y(caught)}H{right}"/>'
            yield self._plain_text(right + 4, self._y(caught), f"{caught:.0%}", "tick")
        # A short axis has a tick every 10% and a long one every 20%. A narrow plot has only the two ends.
        ticks_per_unit = 10 if self._x_end < 0.5 else 5
        n_steps = round(self._x_end * ticks_per_unit) if right - left > 200 else 1
        for flagged in (self._x_end * step / n_steps for step in range(n_steps + 1)):
            yield f'<path class="rule" d="M{self._x(flagged)} {self._top}V{bottom:.0f}"/>'
            yield self._plain_text(self._x(flagged), bottom + _MARGIN, f"{flagged:.0%}", "tick", "middle")
        if self._reference and self._reference["caught"] is not None:
            yield f'<path class="level" d="M{left:.0f} {self._y(self._reference["caught"])}H{right}"/>'
        end = self._layout.width - _MARGIN
        yield self._plain_text(end, self._top - _MARGIN, "Abuse caught (higher is better) ↑", anchor="end")
        below = bottom + _MARGIN + self._line_height + 2
        yield self._plain_text(end, below, "Harmless sentences flagged (lower is better) →", anchor="end")

    def _draw_markers(self) -> Iterator[str]:
        """Yield an SVG element for each spot that has groups, with a marker of each kind and a tooltip.

        A spot with a single group is a link that opens it.
        """
        by_spot: dict[_Point, list[Row]] = defaultdict(list)
        for row in self._rows:
            by_spot[self._position(row)].append(row)
        for (x, y), rows in by_spot.items():
            names = ", ".join(row["name"] for row in rows)
            flagged, caught = rows[0]["flagged"], rows[0]["caught"]
            tip = f"{names}: {flagged:.0%} of harmless sentences flagged, {caught:.0%} of abuse caught"
            markers = sorted(set(map(self._marker, rows)), key=list(_MARKERS.values()).index)
            paths = "".join(f'<path class="{m.css_class}" d="M{x} {y}{m.path}"/>' for m in markers)
            spot = f'<g class="spot" pointer-events="all"><title>{_escaped(tip)}</title>{paths}</g>'
            is_one_group = len(rows) == 1 and rows[0]["verdict"]
            yield self._link(rows[0], spot, ' tabindex="-1"') if is_one_group else spot

    def _arrange_lines(self, rows: list[Row]) -> list[list[Row]]:
        """Return these groups in lines of names, highest first, and size the plot to leave the lines room.

        Groups share a line if they have the same verdict, lie at about the same height, and fit its width.
        """
        lines: list[list[Row]] = []
        line_height_as_share = self._line_height / self._layout.min_height
        for row in sorted(rows, key=lambda row: (-row["caught"], row["verdict"], row["name"])):
            if (
                lines
                and lines[-1][0]["caught"] - row["caught"] < line_height_as_share
                and lines[-1][0]["verdict"] == row["verdict"]
                and self._line_width([*lines[-1], row]) <= self._layout.max_names_width
            ):
                lines[-1].append(row)
            else:
                lines.append([row])
        self._left = _MARGIN + max((self._line_width(line) + _LEADER_WIDTH for line in lines), default=0)
        self._height = max(self._layout.min_height, len(lines) * self._line_height + _INSET)
        return lines

    def _draw_lines(self, lines: list[list[Row]]) -> Iterator[str]:
        """Yield the SVG elements of the lines of names beside the plot, and their leaders to the markers."""
        mean_ys = [sum(self._position(row).y for row in line) / len(line) for line in lines]
        half_line = self._line_height / 2
        ys = _spread_apart(
            mean_ys, self._line_height, self._top + half_line, self._top + self._height - half_line
        )
        end = self._left - _LEADER_WIDTH
        for line, y in zip(lines, ys, strict=True):
            css_class = self._marker(line[0]).css_class
            leaders = "".join(
                f"M{end + 3:.0f} {y:.1f}L{self._left:.0f} {spot.y}H{spot.x}"
                for spot in dict.fromkeys(map(self._position, line))
            )
            yield f'<path class="lead-in {css_class}" d="{leaders}"/>'
            names = ", ".join(self._link(row, _escaped(self._short_name(row))) for row in line)
            yield self._text_element(end, y, names, f"names {css_class}", "end")

    def _draw_labels(self, rows: list[Row]) -> tuple[list[str], list[Row]]:
        """Return the SVG elements of the labels inside the plot, and those of `rows` that found no room.

        The reference and one ordinary group are labelled first, each in the longest wording that fits.
        """
        taken = [_Box(*self._position(row), _MARKER_SIZE, _MARKER_SIZE) for row in self._rows]
        to_label = [(row, [self._short_name(row)]) for row in rows]
        ordinary = sorted((row for row in self._rows if not row["verdict"]), key=lambda row: row["caught"])
        if ordinary:
            median = ordinary[len(ordinary) // 2]
            example = f"ordinary groups, such as {self._short_name(median)}"
            to_label.insert(0, (median, [example, "ordinary groups", "ordinary"]))
        if self._reference in self._rows and (reference := self._reference):
            to_label.insert(0, (reference, [f"{self._short_name(reference)} (reference)", "reference"]))
        leaders, labels, left_over = [], [], []
        for row, wordings in to_label:
            spot = self._position(row)
            for wording in wordings:
                if box := self._free_box(spot, wording, taken):
                    break
            else:
                if row in rows:
                    left_over.append(row)
                continue
            taken.append(box)
            css_class = self._marker(row).css_class
            is_to_the_right = box.x >= spot.x
            edge = box.x - box.width / 2 if is_to_the_right else box.x + box.width / 2
            leaders.append(
                f'<path class="lead-in {css_class}" d="M{spot.x} {spot.y}L{edge:.1f} {box.y:.1f}"/>'
            )
            content = self._link(row, _escaped(wording)) if row["verdict"] else _escaped(wording)
            anchor = "start" if is_to_the_right else "end"
            labels.append(self._text_element(edge, box.y, content, f"names placed {css_class}", anchor))
        return leaders + labels, left_over

    def _free_box(self, spot: _Point, text: str, taken: list[_Box]) -> _Box | None:
        """Return the nearest box to `spot` that holds the text, lies in the plot and overlaps none `taken`.

        Return None if there is no such box nearby.
        """
        width = self._text_width(text)
        offsets = [(across, down) for across in range(11, 90, 8) for down in range(-48, 49, 8)]
        # A step up or down counts for more than one sideways, so that a label stays level with its marker.
        offsets.sort(key=lambda offset: math.hypot(offset[0], 1.5 * offset[1]))
        for across, down in offsets:
            for side in (1, -1):
                box = _Box(spot.x + side * (across + width / 2), spot.y + down, width, self._line_height)
                if (
                    self._left + width / 2 <= box.x <= self._right - width / 2
                    and self._top + box.height / 2 <= box.y <= self._top + self._height - box.height / 2
                    and not any(map(box.overlaps, taken))
                ):
                    return box
        return None

    def _link(self, row: Row, content: str, attributes: str = "") -> str:
        """Return the markup `content` inside a link that opens the group, or unchanged outside a page."""
        if not self._is_in_page:
            return content
        address, label = urlencode({"group": row["group"]}), f"{row['name']}: {row['verdict']}"
        return (
            f'<a href="#{address}" data-group="{escape(row["group"])}" aria-label="{_escaped(label)}"'
            f"{attributes}>{content}</a>"
        )

    def _plain_text(self, x: float, y: float, text: str, css_class: str = "", anchor: str = "start") -> str:
        """Return an SVG `text` element for plain text, which is escaped, centred vertically on `y`."""
        return self._text_element(x, y, _escaped(text), css_class, anchor)

    def _text_element(self, x: float, y: float, markup: str, css_class: str, anchor: str) -> str:
        """Return an SVG `text` element around markup that is already escaped, centred vertically on `y`."""
        baseline = y + 0.35 * self._layout.font_size
        return (
            f'<text class="{css_class}" x="{x:.1f}" y="{baseline:.1f}" text-anchor="{anchor}">{markup}</text>'
        )


def _spread_apart(wanted: Sequence[float], gap: float, low: float, high: float) -> list[float]:
    """Return positions near the ascending `wanted` ones, at least `gap` apart, between `low` and `high`."""
    # With the gaps taken out, the positions need only ascend, which pooling adjacent violators achieves.
    pools: list[list[float]] = []
    for index, position in enumerate(wanted):
        pools.append([position - index * gap])
        while len(pools) > 1 and sum(pools[-2]) / len(pools[-2]) > sum(pools[-1]) / len(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    means = [sum(pool) / len(pool) for pool in pools for _ in pool]
    max_start = high - (len(wanted) - 1) * gap
    return [min(max(mean, low), max_start) + index * gap for index, mean in enumerate(means)]


def _is_wronged(row: Row) -> bool:
    """Return whether a group's verdict is a fault. An ordinary group has no verdict."""
    return bool(row["verdict"]) and Verdict(row["verdict"]).claim is Claim.FAULT


def _escaped(text: str) -> str:
    """Return the text escaped for SVG, with any control character spelt out."""
    return escape(visible(text))
