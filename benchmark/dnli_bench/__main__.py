"""The entry point for `python -m dnli_bench`, which is the form that torchrun and `accelerate launch` need."""

from dnli_bench.cli.app import main

main()
