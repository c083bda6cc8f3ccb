"""Requests that have arrived and requests that are done, over time, as an SVG."""

import math

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 760, 400, 50, 740, 40, 350
# A colour, a width and dashes for each curve. The ideal lies under the others, which follow it closely.
_STROKES = (
    ("#222222", 1.5, "none"),
    ("#c8c8c8", 7, "none"),
    ("#0072b2", 2, "none"),
    ("#d55e00", 1.5, "6 4"),
    ("#009e73", 1.5, "2 3"),
    ("#cc79a7", 2, "none"),
)


def draw(title, curves):
    """Each curve is a list of moments, in seconds."""
    last = max(at for moments in curves.values() for at in moments) / 60
    tick = 10 * math.ceil(last / 150)
    minutes = tick * math.ceil(last / tick)
    most = max(map(len, curves.values()))

    def x(minute):
        return round(_LEFT + (_RIGHT - _LEFT) * minute / minutes, 1)

    def y(count):
        return round(_BOTTOM - (_BOTTOM - _TOP) * count / most, 1)

    parts = [
        f"<title>{title}</title>",
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>',
        _text(_LEFT, 22, title, "start"),
        _text((_LEFT + _RIGHT) / 2, _BOTTOM + 40, "Simulated minutes", "middle"),
        *(_text(x(minute), _BOTTOM + 20, minute, "middle") for minute in range(0, minutes + 1, tick)),
    ]
    for count in range(0, most + 1, math.ceil(most / 4)):
        parts += [
            f'<path d="M{_LEFT} {y(count)}H{_RIGHT}" stroke="#eeeeee"/>',
            _text(_LEFT - 8, y(count) + 4, count, "end"),
        ]
    for row, ((name, moments), (colour, width, dashes)) in enumerate(zip(curves.items(), _STROKES, strict=True)):
        steps = "".join(f"H{x(at / 60)}V{y(count)}" for count, at in enumerate(sorted(moments), 1))
        stroke = f'fill="none" stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}"'
        level = _BOTTOM - 20 * (len(curves) - row)
        parts.append(f'<path d="M{x(0)} {y(0)}{steps}M{_RIGHT - 210} {level}h30" {stroke}/>')
        parts.append(_text(_RIGHT - 172, level + 4, name, "start"))
    size = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def _text(x, y, words, anchor):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'
