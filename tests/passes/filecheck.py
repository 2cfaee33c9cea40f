"""A small FileCheck: assert the shape of some IR, without a snapshot of all of it.

A script is any text, such as the `.ll` file itself, with directives in it:

    ; CHECK: text           appears, after the previous match
    ; CHECK-NEXT: text      appears on the line after the previous match
    ; CHECK-NOT: text       does not appear between the matches before and after it
    ; CHECK-COUNT-3: text   appears exactly three times between the matches before and after it

Text is literal, but a run of spaces matches any other and `{{...}}` holds a regular expression.
Unlike LLVM's, CHECK-COUNT is exact and, like CHECK-NOT, does not move the position.
"""

import re

_DIRECTIVE = re.compile(r"^[ \t]*;*[ \t]*CHECK(-[-\w]+)?:(.*)$", re.MULTILINE)


def _compile(pattern):
    pieces = re.split(r"\{\{(.*?)\}\}(?!\})", pattern)
    pieces[0::2] = [r"[ \t]+".join(map(re.escape, re.split(r"\s+", p))) for p in pieces[0::2]]
    pieces[1::2] = [f"(?:{piece})" for piece in pieces[1::2]]
    return re.compile("".join(pieces), re.MULTILINE)


def check(text, script):
    """Raise AssertionError unless `text` meets every directive in `script`."""
    __tracebackhide__ = True
    directives = [(kind, pattern.strip()) for kind, pattern in _DIRECTIVE.findall(script)]
    if not directives:
        raise ValueError("the script has no CHECK directive")
    position, counted = 0, []

    def fail(kind, pattern, problem):
        line = text.count("\n", 0, position) + 1
        raise AssertionError(f"CHECK{kind}: {pattern}\n{problem}, from line {line} of:\n{text}")

    def count_up_to(end):
        for kind, pattern, wanted in counted:
            found = len(_compile(pattern).findall(text, position, end))
            if found != wanted:
                fail(kind, pattern, f"found {found} times")
        counted.clear()

    for kind, pattern in directives:
        if not pattern:
            raise ValueError(f"CHECK{kind} has no text")
        if kind == "-NOT":
            counted.append((kind, pattern, 0))
        elif count := re.fullmatch(r"-COUNT-(\d+)", kind):
            counted.append((kind, pattern, int(count[1])))
        elif kind in ("", "-NEXT"):
            start = text.find("\n", position) + 1 or len(text) if kind else position
            match = _compile(pattern).search(text, start)
            if match is None or (kind and "\n" in text[start : match.start()]):
                fail(kind, pattern, "not found")
            count_up_to(match.start())
            position = match.end()
        else:
            raise ValueError(f"unknown directive CHECK{kind}")
    count_up_to(len(text))
