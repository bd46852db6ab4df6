"""`dse report`: write a study's HTML report."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a folder that 'dse run' wrote or is writing")


def run(arguments: argparse.Namespace) -> int:
    from dse.names import printable
    from dse.reporting import write_report

    print(printable(write_report(arguments.folder)))
    return 0
