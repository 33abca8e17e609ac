"""The addresses that the site's builder gives. The site has no others of its own."""

import re
from dataclasses import dataclass

from delensbench.errors import InputError
from delensbench.redaction import without_credentials


def is_web_link(text: str) -> bool:
    """Tell an address that is safe to link to.

    Parameters
    ----------
    text
        As someone typed it.

    Returns
    -------
    Whether it is an http or https address.
    """
    return re.fullmatch(r"https?://[^\s/]\S*", text, re.IGNORECASE) is not None


@dataclass(frozen=True)
class Links:
    """Where the site points. Each is empty if there is none.

    Attributes
    ----------
    repository
        The web address of the repository that takes entries.
    manual
        The manual's web address, or its folder from the site's own, such as "manual/".
    """

    repository: str = ""
    manual: str = ""

    def __post_init__(self) -> None:
        for option, address in (("--repository-url", self.repository), ("--manual-url", self.manual)):
            if without_credentials(address) != address:
                raise InputError(f"{option} is published on the site, so it may have no user, password, ? or # part")
        if self.repository and not is_web_link(self.repository):
            raise InputError(f"--repository-url must be an address that starts with https://, not {self.repository!r}")
        if self.manual and not (is_web_link(self.manual) or re.fullmatch(r"(?!//)[\w./~%-]+", self.manual)):
            raise InputError(
                f"--manual-url must start with https://, or be a folder such as manual/, not {self.manual!r}"
            )

    def in_manual(self, root: str, page: str = "") -> str:
        """Link to the manual.

        Parameters
        ----------
        root
            The way from the linking page to the site's folder: "" or "../".
        page
            Such as "tutorial/". By default, the manual's first.

        Returns
        -------
        The address, as that page must write it.
        """
        folder = self.manual.removesuffix("index.html").rstrip("/") + "/"
        is_absolute = is_web_link(self.manual) or self.manual.startswith("/")
        return ("" if is_absolute else root) + folder + page
