from stickbreak.cli import program

raise SystemExit(program())
