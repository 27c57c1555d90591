"""Parts of the benchmarks beside this folder, which import them."""
