"""The same numbers under each convention that their author may have meant, alone and in combination."""

from dataclasses import dataclass, replace

from delensbench.formats.maps import Maps


@dataclass(frozen=True)
class Reading:
    """Maps, and how this way of taking them differs from the declared one."""

    maps: Maps
    slips: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # what a user would pass to have it taken this way

    def amended(self, maps: Maps, slip: str, option: str | None = None) -> "Reading":
        return Reading(maps, (*self.slips, slip), (*self.options, option) if option else self.options)

    def renamed(self, new_names: dict[str, str]) -> "Reading":
        """With some columns taken for other fields."""
        columns = {new_names.get(name, name): values for name, values in self.maps.columns.items()}
        slip = f"{' and '.join(new_names.values())}, not {' and '.join(new_names)}"
        return self.amended(replace(self.maps, columns=columns), slip, f"--columns {','.join(columns)}")

    def __str__(self) -> str:
        remedy = f" ({' '.join(self.options)})" if self.options else ""
        return f"its maps are evidently {', and '.join(self.slips)}{remedy}"


def other_ordering(maps: Maps) -> Maps:
    return replace(maps, ordering="RING" if maps.ordering == "NESTED" else "NESTED")


def readings(maps: Maps) -> list[Reading]:
    """Every combination of an ordering with a meaning of the two polarization maps.

    Parameters
    ----------
    maps
        As declared. The readings share its arrays.

    Returns
    -------
    The declared reading first, and the others by their number of slips.
    """
    orderings = [Reading(maps)]
    if maps.nside is not None:
        orderings.append(swapped_order(orderings[0]))
    found = []
    for reading in orderings:
        found += [reading, *_other_polarizations(reading)]
    return sorted(found, key=lambda reading: len(reading.slips))


def _other_polarizations(reading: Reading) -> list[Reading]:
    if reading.maps.is_map("Q"):
        return [swapped_sign(reading), reading.renamed({"Q": "E", "U": "B"}), reading.renamed({"Q": "U", "U": "Q"})]
    if reading.maps.is_map("E") and reading.maps.is_map("B"):
        stokes = reading.renamed({"E": "Q", "B": "U"})
        return [stokes, swapped_sign(stokes)]
    return []


def swapped_order(reading: Reading) -> Reading:
    other = other_ordering(reading.maps)
    slip = f"in {other.ordering} order, not {reading.maps.ordering}"
    return reading.amended(other, slip, f"--ordering {other.ordering}")


def swapped_sign(reading: Reading) -> Reading:
    declared = reading.maps.polarization
    other = "IAU" if declared == "COSMO" else "COSMO"
    slip = f"in the {other} convention, not {declared}"
    return reading.amended(replace(reading.maps, polarization=other), slip, f"--polarization {other}")
