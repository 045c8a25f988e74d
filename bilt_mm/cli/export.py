"""Run export on a checkpoint."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint")


def run(args: argparse.Namespace) -> int:
    raise NotImplementedError
