"""Arguments in, text out: the only code that prints.

Commands import their workflows when they run, so that `--help` and completion stay quick.
"""
