import checkout  # noqa: F401

from experiments.reproduce import main

main()
