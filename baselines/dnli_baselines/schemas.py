from dnli_bench.schemas import fault_in as fault_in
