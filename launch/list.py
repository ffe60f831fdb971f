"""List the shipped experiments."""

import argparse

from research import catalogue


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def main(args: argparse.Namespace) -> int:
    shipped = catalogue.shipped()
    width = max(map(len, shipped))
    for name, file in shipped.items():
        print(f"{name:{width}}  {catalogue.headline(file)}")
    return 0
