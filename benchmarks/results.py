"""Write the tables and plots of docs/results.md: all of them, or those whose marks start with the given words.

    python benchmarks/results.py
    python benchmarks/results.py papers.py "linear.py paper"

A mark `<!-- SCRIPT PART -->` gets what that command prints, up to the next `<!-- end -->`. The prose is left alone.
"""

import re
import subprocess
import sys
from pathlib import Path

from polytask.core.files import atomic

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "results.md"


def fill(mark: str, content: str) -> None:
    before, start, rest = PAGE.read_text("utf-8").partition(f"<!-- {mark} -->")
    with atomic(PAGE) as scratch:
        scratch.write_text(f"{before}{start}\n\n{content.strip()}\n\n{rest[rest.index('<!-- end -->') :]}", "utf-8")


def main() -> None:
    marks, missed = re.findall(r"<!-- (\w+\.py.*?) -->", PAGE.read_text("utf-8")), []
    chosen = [mark for mark in marks if mark.startswith(tuple(sys.argv[1:]) or "")]
    for mark in chosen:
        print(mark, flush=True)
        done = subprocess.run([sys.executable, *mark.split()], cwd=HERE, capture_output=True, text=True)
        if "Traceback" in done.stderr or done.returncode not in (0, 1) or not done.stdout:
            sys.exit(f"{mark} failed:\n{done.stderr}")
        fill(mark, done.stdout)
        missed += [mark] * done.returncode
    sys.exit(f"Written, but short of a target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
