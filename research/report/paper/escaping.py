"""Text as LaTeX, so that nothing in it is read as markup."""

import re
import unicodedata

_ESCAPES = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # Roman type has only curly quotes.
    '"': r"\texttt{\char34}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    # After the line break that ends a row, these would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "≈": r"$\approx$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "æ": r"\ae{}",
    "ł": r"\l{}",
    "Ł": r"\L{}",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"  # LaTeX has commands for these
TRANSLITERATION_MACRO = r"""% XeLaTeX and LuaLaTeX set the text; pdfLaTeX transliterates it.
\providecommand{\ablaxtext}[2]{\ifdefined\Umathchar#1\else#2\fi}"""


def escape(text: str) -> str:
    """Any text as LaTeX that prints it, and that pdfLaTeX compiles with no package."""
    pieces, foreign = [], ""
    for character in [*unicodedata.normalize("NFC", text), ""]:
        if (known := _character(character)) is None:
            foreign += character
            continue
        pieces += [_transliterated(foreign), known] if foreign else [known]
        foreign = ""
    return re.sub(r"-(?=-)", "-{}", "".join(pieces))


def formula(source: str) -> str:
    """A user's formula as inline mathematics, with Greek letters turned into commands."""
    spelt = re.sub(f"[{_GREEK}]", lambda letter: f"{_greek_command(letter[0])} ", source)
    return f"${spelt}$"


def _greek_command(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return f"\\{name.title() if letter.isupper() else name.lower()}"


def _character(character: str) -> str | None:
    """A character as LaTeX, or None if pdfLaTeX cannot print it."""
    if character in _ESCAPES or character.isascii():
        return _ESCAPES.get(character, character)
    if character in _GREEK:
        return f"${_greek_command(character)}$"
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return None


def _transliterated(text: str) -> str:
    from anyascii import anyascii

    return rf"\ablaxtext{{{text}}}{{{escape(anyascii(text) or ascii(text)[1:-1])}}}"
