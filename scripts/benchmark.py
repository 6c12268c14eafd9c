import checkout  # noqa: F401

from experiments.benchmark import main

main()
