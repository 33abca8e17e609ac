"""Text and numbers in LaTeX that needs no package."""

import re
from itertools import pairwise

from delensbench.benchmark.columns import Column

_GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφϕχψωΓΔΘΛΞΠΣΦΨΩ"
_GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_REPLACEMENTS = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **{letter: f"$\\{name}$" for letter, name in zip(_GREEK_LETTERS, _GREEK_NAMES.split(), strict=True)},
    # LaTeX's default fonts have other glyphs in the places of < > | and ".
    **{character: f"${character}$" for character in "<>|"},
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "ℓ": r"$\ell$",
    "±": r"$\pm$",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "′": "$'$",
    "–": "--",
}
_HEADINGS = {
    "a_lens_B": r"$A_\mathrm{lens}$",
    "residual_T": "$R_T$",
    "residual_E": "$R_E$",
    "sigma_r_B": r"$\sigma(r)$",
}


def escape_latex(text: str) -> str:
    """Make text print as typed.

    Parameters
    ----------
    text
        One line.

    Returns
    -------
    LaTeX source. Greek letters become mathematics; other letters stay as they are, in UTF-8.
    """
    pieces = []
    for character, following in pairwise(text + " "):
        pieces.append(_REPLACEMENTS.get(character, character))
        if character in "-',–" and following in "-',–":
            pieces.append("{}")  # or the two would be set as one dash or quotation mark
    return "".join(pieces)


def latex_heading(column: Column) -> str:
    """Write a column's heading.

    Parameters
    ----------
    column
        A score.

    Returns
    -------
    LaTeX source, with its symbol as mathematics and any unit.
    """
    return _HEADINGS.get(column.key) or escape_latex(column.heading).replace(r"$\rho$\_$\phi$", r"$\rho_\phi$")


def latex_score(cell: str) -> str:
    """Set a table's cell as mathematics.

    Parameters
    ----------
    cell
        As `score_cell` writes it.

    Returns
    -------
    LaTeX source with the same digits.
    """

    def as_mathematics(found: re.Match[str]) -> str:
        numbers = re.sub(r"e([-+]\d+)", lambda power: rf" \times 10^{{{int(power[1])}}}", found[0])
        return "$" + numbers.replace("±", r"\pm").replace("inf", r"\infty") + "$"

    number = r"-?(?:inf|\d[\d.]*(?:e[-+]\d+)?)"
    return re.sub(rf"(?<!\S){number}(?: ± {number})?", as_mathematics, cell).replace("–", "--")
