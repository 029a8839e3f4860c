"""Rendering tables as LaTeX that needs only the packages booktabs and graphicx."""

import re
import unicodedata
from itertools import groupby

from tkgc.bench.tables.table import Cell, Table

_SYMBOLS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # A bracket or a star at the start of a row would be read as an argument of the preceding line break.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{character: f"${character}$" for character in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': "''",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "…": r"\ldots{}",
    "\N{EN DASH}": "--",
    "\N{EM DASH}": "---",
    "\N{MINUS SIGN}": "$-$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "→": r"$\rightarrow$",
}
_GREEK_COMMANDS = {
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa", "lambda", "mu", "nu"),
    *("xi", "pi", "rho", "sigma", "tau", "upsilon", "phi", "chi", "psi", "omega"),
    *("Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Upsilon", "Phi", "Psi", "Omega"),
}
# The accents and letters that pdfLaTeX prints in its default font encoding, by Unicode's decomposition.
_SUPPORTED_LETTER = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]|[ßæÆœŒøØłŁ\u0131]")
_LAST_LATIN_CODE_POINT = 0x17E

_DOCUMENT_START = r"""% Compile this file alone, or \input it in a document that loads booktabs and graphicx.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\tkgcend{}
\else
  \documentclass{article}
  \usepackage{booktabs,graphicx}
  \def\tkgcend{\end{document}}
  \begin{document}
\fi
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}
\ifdefined\cmidrule\else\def\cmidrule(#1){\cline}\fi
"""


def escape_latex(text: str) -> str:
    """Return LaTeX source that prints `text` and runs no command from it."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    return "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    if not character.isprintable():
        return ""
    is_latin = ord(character) <= _LAST_LATIN_CODE_POINT
    if character.isascii() or (is_latin and _SUPPORTED_LETTER.fullmatch(unicodedata.normalize("NFD", character))):
        return character
    if match := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, "")):
        command = match[2].lower().replace("lamda", "lambda")
        command = command.capitalize() if match[1] == "CAPITAL" else command
        if command in _GREEK_COMMANDS:
            return f"$\\{command}$"
    # pdfLaTeX stops at any other character, so it prints the code point. XeLaTeX and LuaLaTeX print the character.
    return rf"\ifdefined\Umathchar {character}\else{{[U+{ord(character):04X}]}}\fi{{}}"


def render_latex_table(table: Table) -> str:
    """Return one `table` environment, which shrinks to the line width if it is wider."""
    column_count = len(table.header)
    lines = [
        r"\begin{table}[tp]",
        r"\centering",
        rf"\caption{{{escape_latex(table.caption)}.}}",
        rf"\label{{tab:{re.sub(r'[^A-Za-z0-9.-]', _spell_code_point, table.name)}}}",
        r"\smallskip",
        r"\small",
        r"\setlength{\tabcolsep}{4pt}",
        r"\providecommand{\resizebox}[3]{#3}% without graphicx, the table keeps its width",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{@{{}}l{'r' * (column_count - 1)}@{{}}}}",
        r"\toprule",
        *_render_column_groups(table),
        _render_row([_render_title(title) for title in table.header]),
    ]
    for heading, rows in table.sections.items():
        lines.append(r"\midrule")
        if heading:
            lines.append(rf"\multicolumn{{{column_count}}}{{@{{}}l}}{{\emph{{{escape_latex(heading)}}}}} \\")
        lines += [_render_row([_render_cell(cell) for cell in row]) for row in rows]
    lines += [r"\bottomrule", r"\end{tabular}}"]
    if table.notes:
        lines.append(r"\par\smallskip")
        lines.append(r"\parbox{\linewidth}{\scriptsize\raggedright")
        lines += map(escape_latex, table.notes)
        lines.append("}")
    return "\n".join([*lines, r"\end{table}", ""])


def render_latex_document(tables: list[Table]) -> str:
    """Return all tables as one file, which is both a complete document and valid input to another."""
    return "\n".join([_DOCUMENT_START, *map(render_latex_table, tables), "\\tkgcend\n"])


def _spell_code_point(match: re.Match[str]) -> str:
    return "-" if match[0] == "_" else f"u{ord(match[0]):x}"


def _render_column_groups(table: Table) -> list[str]:
    cells = []
    rules = []
    first_column = 1
    for title, columns in groupby(table.column_groups):
        width = len(list(columns))
        cells.append(rf"\multicolumn{{{width}}}{{c}}{{{escape_latex(title)}}}")
        if title:
            rules.append(rf"\cmidrule(l){{{first_column}-{first_column + width - 1}}}")
        first_column += width
    return [_render_row(cells), "".join(rules)] if cells else []


def _render_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _render_title(title: str) -> str:
    abbreviations = {
        "p": "$p$",
        "Parameters": "Params",
        "Training s": "Train (s)",
        "Ranking s": "Test (s)",
        "Published MRR": r"Publ.\ MRR",
    }
    return abbreviations.get(title) or escape_latex(title)


def _render_cell(cell: Cell) -> str:
    text = re.sub(r"(?<![\w-])[-+](?=\d\.\d{3})", r"$\g<0>$", escape_latex(cell.text))  # a sign, not a hyphen
    if cell.rank == 1:
        text = rf"\textbf{{{text}}}"
    elif cell.rank == 2:
        text = rf"\underline{{{text}}}"
    if cell.deviation:
        text += rf"{{\scriptsize\,$\pm$\,{cell.deviation}}}"
    return text + escape_latex(cell.mark)
