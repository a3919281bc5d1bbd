"""The clusters that the benchmarks plan. The same arguments always give the same bytes."""
