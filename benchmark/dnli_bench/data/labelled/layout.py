from dnli_bench.data.layouts import Stated as Stated
from dnli_bench.data.layouts import find_texts as find_texts
