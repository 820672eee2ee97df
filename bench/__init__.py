"""Times Tile's kernels beside their peers. Run it with `./dev bench`."""
