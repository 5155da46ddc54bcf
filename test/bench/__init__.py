"""The benchmarks behind `./dev bench`. __main__.py lists them."""
