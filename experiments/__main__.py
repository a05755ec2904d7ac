"""Run every experiment, each in a process of its own."""

import argparse
import subprocess
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("results"), help="default: %(default)s")
    folder, failed = parser.parse_args().output, []
    for path in sorted(Path(__file__).parent.glob("[!_]*.py")):
        if "\ndef experiment(" in path.read_text("utf-8"):
            print(f"{path.stem}:", flush=True)
            command = [sys.executable, "-m", f"stickbreak.experiments.{path.stem}", "-o", str(folder / path.stem)]
            failed += [path.stem] * bool(subprocess.run(command, check=False).returncode)
    if failed:
        parser.exit(1, f"error: these did not finish: {', '.join(failed)}\n")


if __name__ == "__main__":
    main()
