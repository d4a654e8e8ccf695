"""Lists the public names of Doxygen's reference that tests/surface does not use."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree


def public_names(folder: Path) -> Iterator[str]:
    for file in folder.glob("*.xml"):
        for compound in ElementTree.parse(file).iter("compounddef"):
            scope = compound.findtext("compoundname", "").replace("::without_openmp", "")
            if not re.fullmatch(r"sennit(::\w+)*", scope) or "detail" in scope:
                continue
            if compound.get("prot", "public") != "public":
                continue
            yield scope
            for member in compound.iterfind(".//memberdef[@prot='public']"):
                names = [member, *member.iter("enumvalue")]
                yield from (f"{scope}::{each.findtext('name')}" for each in names)


def main() -> None:
    reference, surface = map(Path, sys.argv[1:])
    code = "".join(file.read_text() for file in surface.iterdir())
    used = set(re.findall(r"\w+", re.sub(r'"[^"\n]*"|//.*', "", code)))
    names = {name for name in public_names(reference) if not re.search(r"::operator\b|~", name)}
    missing = sorted(name for name in names if name.rpartition("::")[2] not in used)
    if missing or not names:
        sys.exit("\n".join([f"{surface} does not use:", *missing]))
    print(f"{surface} uses all {len(names)} public names.")


if __name__ == "__main__":
    main()
