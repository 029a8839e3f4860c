from tkgc.cli.main import program

raise SystemExit(program())
