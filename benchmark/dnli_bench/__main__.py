"""`python -m dnli_bench`, the form that torchrun and `accelerate launch` need."""

from dnli_bench.cli.app import main

main()
