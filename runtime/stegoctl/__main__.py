from stegoctl.cli.main import run

run()
